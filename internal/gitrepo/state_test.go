package gitrepo

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/text"
)

func TestStateAgreesWithGit(t *testing.T) {
	f := newRepo(t)
	f.sh("git tag -am v1 v1; git branch topic/x; git pack-refs --all; commit two; git branch loose")
	state := f.state()
	var got []string
	for _, name := range slices.Sorted(maps.Keys(state.Refs)) {
		got = append(got, state.Refs[name]+" "+name)
	}
	if want := f.sh("git show-ref; git symbolic-ref HEAD; git rev-parse HEAD"); strings.Join(append(got, state.Head, state.Commit), "\n") != want {
		t.Errorf("got %+v, want %s", state, want)
	}
}

func TestDrift(t *testing.T) {
	const upstream = "git clone -q . ../up; (cd ../up; commit theirs); "
	for _, c := range []struct{ setUp, user, want string }{
		{"", "git gc -q; git tag v1; git branch other", ""},
		{"", "commit two; git commit -q --amend --allow-empty -m again", ""},
		{"", "git checkout -qb fix; commit two; git checkout -q main; commit three", ""},
		{"", "echo x >a; git stash -q; commit two", ""},
		{"commit two", "git reflog expire --expire=all --all; commit three", ""},
		{"git checkout -q --orphan fresh", "commit root", ""},
		{"git checkout -q --detach", "commit two", ""},
		{"", "git checkout -qb fix", "switched from main to fix"},
		{"", "git checkout -q --detach", "switched from main to commit "},
		{upstream, "git pull -q ../up; commit mine", "pulled main"},
		{upstream + "commit mine", "git pull -q --rebase ../up", "pulled main"},
		{"commit two", "git reset -q --hard HEAD~", "reset main"},
		{"git checkout -qb fix; commit two; git checkout -q main", "git merge -q fix", "merged into main"},
		{"", "commit two; rm -r .git/logs", "moved main"},
	} {
		f := newRepo(t)
		f.sh(c.setUp)
		since := f.state()
		f.sh(c.user)
		if got := f.open().Drift(since); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", c.user, got, c.want)
		}
	}
}

func TestBranchName(t *testing.T) {
	f := newHome(t)
	if got := BranchName("app-3f2a.1"); got != "escrow/app-3f2a.1" {
		t.Errorf("got %q", got)
	}
	for _, session := range []string{"", ".a", "a..b", "a.lock", "a b~^:?*[\\", "a@{b", "a/", "a.", "\n", "café"} {
		f.sh("git check-ref-format --branch " + text.ShellJoin(BranchName(session)))
	}
}

func TestDescribe(t *testing.T) {
	for _, c := range []struct{ setUp, in, agent, want string }{
		{"", ".", "echo x >a; git add a; commit two; commit three", "2 new commits on main"},
		{"git pack-refs --all", ".", "commit two", "1 new commit on main"},
		{"", ".", "git branch fix", "new branch fix"},
		{"", ".", "git checkout -qb fix; commit two", "new branch fix with 1 new commit, switched to fix"},
		{"git branch fix", ".", "git checkout -q fix", "switched to fix"},
		{"git branch fix; git pack-refs --all", ".", "git branch -qD fix", "deleted branch fix"},
		{"", ".", "git checkout -qb fix; commit two; git checkout -q main; git merge -q --no-ff -m m fix; git branch -qd fix", "2 new commits on main"},
		{"commit two", ".", "git commit -q --amend --allow-empty -m again", "1 new commit on main in place of 1 old one"},
		{"commit two; commit three; git gc -q", ".", "git reset -q HEAD~2", "main moved back by 2 commits"},
		{"", ".", "commit two; git gc -q", "1 new commit on main"},
		{"git pack-refs --all; commit two", ".", "git tag v1; git pack-refs", "new tag v1"},
		{"git checkout -q --detach", ".", "commit two", "1 new commit on the detached HEAD"},
		{"", ".", "git rm -q a", "index updated"},
		{"", ".", "echo x >a; git stash -q; git config user.name U", "stash changed, config changed"},
		{"", ".", "for b in b1 b2 b3 b4 b5; do git branch $b; done", "new branch b1, new branch b2, new branch b3, and 2 more"},
		{"git worktree add -q ../tree", "../tree", "commit two; git checkout -qb fix", "new branch fix with 1 new commit, 1 new commit on tree, switched to fix"},
		{"git clone -q . ../lib; git submodule add -q ../lib lib", "lib", "commit two", "1 new commit on main"},
	} {
		top := newRepo(t)
		top.sh(c.setUp)
		f := top.in(c.in)
		edit, changed := stage(top, f, c.agent)
		if got := edit.Describe(changed); got != c.want {
			t.Errorf("%s: got %q, want %q", c.agent, got, c.want)
		}
		if after := f.state(); edit.Staged.Commit != after.Commit || !maps.Equal(edit.Staged.Refs, after.Refs) || !maps.Equal(edit.Staged.Loose, after.Loose) {
			t.Errorf("%s: the refs are %v, want %v", c.agent, edit.Staged, after)
		}
	}
}

func FuzzRefs(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add([]byte("ref: refs/heads/x\n"), []byte(id+" refs/heads/x\n"), []byte(fmt.Sprintf("%040d %s T\tpull: x\n", 0, id)))
	f.Fuzz(func(t *testing.T, head, packed, other []byte) {
		driftVerb(other, "", id)
		files := map[string][]byte{"HEAD": head, "packed-refs": packed}
		read := func(rel string) ([]byte, bool) {
			if data, ok := files[rel]; ok {
				return data, true
			}
			return other, true
		}
		changed, before := []string{"HEAD", "packed-refs", "refs/heads/main", string(other)}, State{Head: "refs/heads/main"}
		objects := NewObjects(t.TempDir(), StagedFiles{
			Packs: func(string) []string { return []string{"x.pack"} },
			Open:  func(string) io.ReaderAt { return bytes.NewReader(other) },
		})
		line := Edit{Started: before, Staged: before.After(read, changed), Read: read, Objects: objects}.Describe(changed)
		if line == "" || line != text.Escape(line) {
			t.Fatalf("described as %q", line)
		}
	})
}
