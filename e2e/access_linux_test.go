package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// Each case has a directory of its own. In it the file a is shared with user 1, and closed to its group.
func TestACommitGivesNobodyMoreAccess(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setfacl")
	const (
		shared  = "user::rw- user:1:rw- group::--- mask::rw- other::---"
		private = "user::rw- group::--- other::---"
		public  = "user::rw- group::r-- other::r--"
	)
	cases := []struct {
		name, before string
		steps        [2]string
		want         map[string]string
	}{
		{"moved-and-edited", "", [2]string{"mv a b; echo more >>b"}, map[string]string{"b": shared}},
		{"moved-and-rewritten", "", [2]string{"mv a b; echo other >b"}, map[string]string{"b": shared}},
		{"moved-then-rewritten", "", [2]string{"mv a b", "echo else >b"}, map[string]string{"b": shared}},
		{"edited-then-moved", "", [2]string{"echo anew >a", "mv a b"}, map[string]string{"b": shared}},
		{"moved-over", "echo old >b", [2]string{"mv a b"}, map[string]string{"b": shared}},
		{"swapped", "echo open >b", [2]string{"mv a t; mv b a; mv t b"}, map[string]string{"a": public, "b": shared}},
		{"directory-moved", "mkdir d; mv a d", [2]string{"mv d e; echo more >>e/a"}, map[string]string{"e/a": shared}},
		{"unrelated", "", [2]string{"rm a; echo unrelated >b"}, map[string]string{"b": public}},
		{"copied", "", [2]string{"cp -p a b 2>/dev/null || true; chmod 660 b"}, map[string]string{"b": shared}},
		{"copied-and-edited", "", [2]string{"cat a >b; chmod 660 b; echo more >>b"}, map[string]string{"b": private}},
		{"set-inside", "echo old >b; chmod 600 b", [2]string{"echo new >c; chmod 600 c; setfacl -m u:$(id -u):rwx b c"}, map[string]string{"b": private, "c": private}},
		{"older-than-the-default", "echo old >b; chmod 640 b; setfacl -dm u:1:rw .", [2]string{"echo new >>b"}, map[string]string{"b": "user::rw- group::r-- other::---"}},
		{"default", "setfacl -dm u:1:r,g::-,o::- .", [2]string{"mkdir d; echo new >d/b"}, map[string]string{"d/b": "user::rw- user:1:r-- group::--- mask::r-- other::---"}},
	}
	m := harness.New(t)
	script := func(part func(i int) string) string {
		lines := "umask 022\n"
		for i, c := range cases {
			lines += "(mkdir -p " + c.name + "; cd " + c.name + "\n" + part(i) + "\n)\n"
		}
		return lines
	}
	m.Sh(script(func(i int) string {
		return "seq 3 | sed 's/^/" + cases[i].name + "/' >a; chmod 600 a; setfacl -m u:1:rw a\n" + cases[i].before
	})).Want(0)
	const listAll = "find . -type f | sort | xargs getfacl -n"
	before := m.Sh(listAll).Want(0).Stdout
	for step := range 2 {
		m.Inside(script(func(i int) string { return cases[i].steps[step] })).Want(0)
	}
	m.Escrow("commit").Want(0)
	for _, c := range cases {
		for name, want := range c.want {
			if got := strings.Join(strings.Fields(m.Sh("getfacl -cnE "+c.name+"/"+name).Want(0).Stdout), " "); got != want {
				t.Errorf("%s: %s has %s, want %s", c.name, name, got, want)
			}
		}
	}
	m.Escrow("undo").Want(0)
	m.Sh(listAll).WantStdout(before)
}

func TestAMovedAndEditedFileKeepsItsGroupAndAttributes(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setfattr")
	m := harness.New(t)
	groups := strings.Fields(m.Sh("id -G").Want(0).Stdout)
	group := groups[len(groups)-1]
	m.Sh("seq 9 >a; chgrp " + group + " a; setfattr -n user.tag -v kept a; chmod 440 a").Want(0)
	m.Inside("mv a b; sed -i s/5/five/ b").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("stat -c '%a %g' b; getfattr -n user.tag --only-values b").WantStdout("440 " + group + "\nkept")
}
