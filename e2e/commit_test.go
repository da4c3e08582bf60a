package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
)

// fill takes all the space on dir's file system but some pages, and returns what gives it back.
func fill(t *testing.T, dir string, sparePages int) (release func()) {
	t.Helper()
	file, err := os.Create(dir + "/ballast")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	size := 0
	for err == nil {
		var n int
		n, err = file.Write(make([]byte, 1<<16))
		size += n
	}
	if err := file.Truncate(int64(size - sparePages*os.Getpagesize())); err != nil {
		t.Fatal(err)
	}
	return func() { _ = os.Remove(file.Name()) }
}

// Each page more lets the command get further, until it goes through.
func TestCommitOnFullDisk(t *testing.T) {
	if !harness.Isolate(t) {
		return
	}
	for _, full := range []string{"project", "state"} {
		t.Run(full, func(t *testing.T) {
			m := harness.New(t)
			disk := m.Work + "/disk"
			m.MountTmpfs(disk, 8<<20)
			m.Sh("mkdir " + disk + "/app").Want(0)
			if full == "project" {
				m.Project = disk + "/app"
			} else {
				m.Env = append(m.Env, "ESCROW_STATE_DIR="+disk+"/state")
			}
			m.Sh("mkdir gone; seq 3000 >a; seq 2000 >gone/x; seq 1000 >merged").Want(0)
			m.InitGit()
			m.Inside("seq 4000 >a; rm -r gone; mkdir new; seq 2500 >new/x; echo end >>merged; git commit -qm second a").Want(0)
			m.Inside("echo later >later").Want(0)
			m.Sh("sed -i 1d merged").Want(0)
			for _, step := range []struct{ command, lines string }{{"commit --upto 1", "4000\n1000\n"}, {"undo", "3000\n999\n"}} {
				before, status := m.Tree("."), m.Escrow("diff").Want(0).Stdout
				for spare := 0; ; spare++ {
					release := fill(t, disk, spare)
					result := m.Escrow(strings.Fields(step.command)...)
					if release(); result.Status == 0 && spare > 0 {
						break
					}
					result.Want(1).WantStderr("no space left").WantStderr("nothing was written")
					if diff := before.Diff(m.Tree(".")); diff != "" {
						t.Fatalf("with %d pages free, %s changed the host:\n%s", spare, step.command, diff)
					}
					m.Escrow("diff").Want(0).WantStdout(status)
				}
				m.Sh("wc -l <a; wc -l <merged; find . -name '.escrow-*'; git fsck --no-dangling").Want(0).WantStdout(step.lines)
				m.Inside("cat later; wc -l <a; ls").Want(0).WantStdout("later\n4000\na\nlater\nmerged\nnew\n")
			}
		})
	}
}

func TestTwoCommitsAtOnce(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	const write = "for i in $(seq 200); do echo %s >f$i; done"
	m.Sh(fmt.Sprintf(write, "old")).Want(0)
	for _, name := range []string{"one", "two"} {
		m.Inside(fmt.Sprintf(write, name), "-s", name).Want(0)
	}
	names := []string{"one", "two", "one", "two"}
	var commits []*harness.Process
	for _, name := range names {
		commits = append(commits, m.Start(m.Command("escrow", "commit", "-s", name)))
	}
	var results []harness.Result
	for _, commit := range commits {
		results = append(results, commit.Wait())
	}
	winner := strings.TrimSpace(m.Read("f1"))
	m.Sh("cat f* | uniq; ls -A | wc -l").WantStdout(winner + "\n200\n")
	committed := 0
	for i, result := range results {
		if names[i] != winner {
			result.Want(3).WantStderr("conflict")
		} else if strings.Contains(result.Want(0).Stderr, "committed 200 changes") {
			committed++
		}
	}
	if committed != 1 {
		t.Errorf("%d commands committed, want 1: %v", committed, results)
	}
}

func TestCommitKeepsSecondaryGroup(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	groups := strings.Fields(m.Sh("id -G").Want(0).Stdout)
	if len(groups) < 2 {
		t.Skip("the user has no secondary group")
	}
	m.Sh("mkdir shared; for f in edited replaced; do echo old >$f; done; chgrp " + groups[1] + " *; chmod 2775 shared; chmod 660 edited replaced").Want(0)
	m.Inside("echo new >>edited; sed -i s/old/new/ replaced; mkdir shared/dir; echo new >shared/dir/file").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("stat -c %g * shared/dir shared/dir/file | uniq; stat -c %a *; cat edited replaced").WantStdout(groups[1] + "\n660\n660\n2775\nold\nnew\nnew\n")
	m.Escrow("undo").Want(0)
	m.Sh("stat -c %g * | uniq; cat edited replaced").WantStdout(groups[1] + "\nold\nold\n")
}

func TestRenamesAndUndoKeepOwnership(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	groups := strings.Fields(m.Sh("id -G").Want(0).Stdout)
	if len(groups) < 2 {
		t.Skip("the user has no secondary group")
	}
	m.Sh("mkdir -p src/sub ~/photos; for f in src/edited src/sub/moved ~/photos/gone; do echo $f >$f; done; " +
		"chgrp -R " + groups[1] + " src; touch -d @1000000000 ~/photos/gone").Want(0)
	tagged := func(paths ...string) {
		t.Helper()
		for _, path := range paths {
			if size, err := unix.Getxattr(filepath.Join(m.Project, path), "user.tag", nil); size != len("kept") {
				t.Errorf("%s lost its attribute: %v", path, err)
			}
		}
	}
	originals := []string{"src", "src/edited", "src/sub/moved", "../photos/gone"}
	for _, path := range originals {
		if err := unix.Setxattr(filepath.Join(m.Project, path), "user.tag", []byte("kept"), 0); err != nil {
			t.Skipf("the file system has no extended attributes: %v", err)
		}
	}
	m.Inside("mv src lib; echo more >>lib/edited; rm -r ~/photos").Want(0)
	m.Escrow("commit", "--all").Want(0)
	m.Sh("find lib -printf '%G\\n' | uniq -c | xargs").WantStdout("4 " + groups[1] + "\n")
	tagged("lib", "lib/edited", "lib/sub/moved")
	m.Escrow("undo").Want(0)
	m.Sh("find src -printf '%G\\n' | uniq -c | xargs; stat -c %Y ~/photos/gone").WantStdout("4 " + groups[1] + "\n1000000000\n")
	tagged(originals...)
}

func TestDirectoriesSwappedForLinks(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("~/.ssh/file", "secret\n")
	m.Write("~/Documents/file", "private\n")
	m.Write("d/file", "old\n")
	ssh, documents := m.Snapshot("~/.ssh"), m.Snapshot("~/Documents")
	// The files are made under another name, so that the loop itself never writes through a link.
	agent := m.Start(m.Command("escrow", "run", "--", "sh", "-c", `exec 2>/dev/null
		while :; do for target in .ssh Documents; do
			rm -rf new; mkdir new; echo staged >new/file; echo staged >new/planted; rm -rf d; mv -T new d
			mv -T d new; ln -sT ~/$target d
		done; done & echo ready; read _; kill $!`))
	agent.Expect("ready")
	wrote := 0
	for round := 0; round < 25 || wrote < 5 && round < 500; round++ {
		for _, args := range [][]string{{"diff", "--all"}, {"commit", "--on-conflict", "staged"}} {
			result := m.Escrow(args...)
			if result.Status != 0 && result.Status != 3 || strings.Contains(result.Stdout, "secret") || strings.Contains(result.Stdout, "private") {
				t.Fatalf("exit status %d from %v", result.Status, result)
			}
			if strings.Contains(result.Stderr, "escrow: committed") {
				wrote++
			}
		}
	}
	agent.Wait()
	ssh()
	documents()
	if leaked := m.Sh("grep -rlsE -D skip 'secret$|private$' . ~/.local/state/escrow/store || true").Stdout; leaked != "" || wrote < 5 {
		t.Errorf("%d commits wrote; copies of outside files: %q", wrote, leaked)
	}
}
