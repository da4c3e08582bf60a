package gitrepo

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestOpenAgreesWithGit(t *testing.T) {
	f := newRepo(t)
	f.sh("git worktree add -q ../tree; git clone -q . ../lib; git submodule add -q ../lib deps/lib; ln -s app ../link")
	for _, dir := range []string{".", "../tree", "deps/lib", "../link"} {
		repo := f.in(dir).open()
		want := f.in(dir).sh("git rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir")
		if got := repo.WorkTree + "\n" + repo.GitDir + "\n" + repo.CommonDir; got != want {
			t.Errorf("%s: got %q, want %q", dir, got, want)
		}
	}
	f.sh("mkdir fifo junk dangling; mkfifo fifo/.git; echo x >junk/.git; echo 'gitdir: nowhere' >dangling/.git")
	for _, dir := range []string{"dir", "missing", "fifo", "junk", "dangling"} {
		if _, err := Open(f.in(dir).dir); !errors.Is(err, ErrNoRepo) {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestTracks(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		for _, version := range []string{"2", "4"} {
			f := newRepo(t, "--object-format="+format)
			f.sh("echo x >dir/d; echo x >fifo; git add .; git update-index --index-version " + version + "; echo more >>b; echo n >new; rm fifo; mkfifo fifo")
			repo := f.open()
			for path, want := range map[string][2]bool{"a": {true, true}, "dir/d": {true, true}, "b": {true, false}, "fifo": {true, false}, "new": {}, "dir": {}} {
				if tracked, same := repo.Tracks(path); [2]bool{tracked, same} != want {
					t.Errorf("%s, version %s: %s is %v, %v", format, version, path, tracked, same)
				}
			}
		}
	}
}

func TestTracksInASplitIndex(t *testing.T) {
	f := newRepo(t)
	f.sh(`git config splitIndex.maxPercentChange 100; for n in $(seq 100 599); do echo $n >f$n; done
		touch -t 200101010000 f*; git add .; git update-index --split-index
		git rm -q --cached f2* f3* f511; for name in f4?7 new; do echo edited >$name; git add $name; done; echo dirty >f100`)
	repo, listed := f.open(), strings.Fields(f.sh("git ls-files"))
	for _, name := range strings.Fields(f.sh("ls f* new")) {
		want := slices.Contains(listed, name)
		if tracked, same := repo.Tracks(name); tracked != want || same != (want && name != "f100") {
			t.Errorf("%s is %v, %v", name, tracked, same)
		}
	}
	if !IsSplitIndex(f.read(".git/index")) {
		t.Error("git did not split the index")
	}
}

func TestFIFOsNeverBlock(t *testing.T) {
	f := newRepo(t)
	since := f.state()
	f.sh("commit two; mkfifo .gitignore; cd .git; for x in index config commondir info/exclude refs/heads/x logs/refs/heads/main; do rm -f $x; mkfifo $x; done")
	repo := f.open()
	if tracked, _ := repo.Tracks("a"); tracked || repo.Ignorer(f.home)("a", false) || len(repo.HookDirs(f.home)) != 1 || repo.Drift(since) != "left the repository unreadable" {
		t.Error("a FIFO was taken for content")
	}
	if f.sh("rm .git/config"); repo.Drift(since) != "moved main" {
		t.Error("a FIFO was taken for a reflog")
	}
	f.sh("mkfifo .git/packed-refs")
	if _, err := repo.State(); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("State: %v", err)
	}
}

func TestIgnorerAgreesWithGit(t *testing.T) {
	f := newRepo(t)
	f.sh(`printf '[includeIf "gitdir:~/app/"]\npath=yes\n[includeIf "gitdir:~/other/"]\npath=no\n' >>~/.gitconfig
		git config -f ~/yes core.excludesFile '~/global'; git config -f ~/no core.excludesFile /dev/null
		printf '*.swp\n*.tmp\n' >~/global; printf 'local\n!keep.swp\n' >.git/info/exclude
		printf 'build/\n*.log\n/top\n!keep.tmp\nb\nvendor\n' >.gitignore
		mkdir -p build/deep dir/build linked vendor; printf '!build/\n!keep.log\nonly\n' >dir/.gitignore
		echo '!x.log' >build/.gitignore; echo '*' >~/all; ln -s ~/all linked/.gitignore
		for d in . build build/deep dir dir/build linked vendor; do
			for n in x.swp keep.swp x.tmp keep.tmp x.log keep.log local top only plain; do touch $d/$n; done
		done; git add -f vendor/plain`)
	ignored := f.open().Ignorer(f.home)
	list := "find . -name .git -prune -o ! -name . -print | cut -c3-"
	want := strings.Split(f.sh(list+" | git check-ignore --stdin 2>/dev/null"), "\n")
	for path := range strings.SplitSeq(f.sh(list), "\n") {
		info, _ := os.Lstat(filepath.Join(f.dir, path))
		if got := ignored(path, info.IsDir()); got != slices.Contains(want, path) {
			t.Errorf("%s: ignored is %v", path, got)
		}
	}
	if ignored("../x.log", false) || ignored("/x.log", false) {
		t.Error("a path outside the work tree is ignored")
	}
}

func BenchmarkIgnore100000(b *testing.B) {
	dir := b.TempDir()
	patterns := "node_modules/\n"
	for i := range 100 {
		patterns += fmt.Sprintf("*.ext%d\n", i)
	}
	if err := os.WriteFile(filepath.Join(dir, ".gitignore"), []byte(patterns), 0o600); err != nil {
		b.Fatal(err)
	}
	for _, top := range []string{"node_modules", "src"} {
		b.Run(top, func(b *testing.B) {
			for b.Loop() {
				ignored := (&Repo{WorkTree: dir, GitDir: dir, CommonDir: dir}).Ignorer(dir)
				for i := range 100000 {
					ignored(fmt.Sprintf("%s/p%d/lib/f%d.js", top, i/20, i), false)
				}
			}
		})
	}
}

func TestHookDirsAndConfigFiles(t *testing.T) {
	f := newRepo(t)
	f.sh(`git config --system core.hooksPath /system/hooks; git config --global include.path inc
		git config -f ~/inc core.hooksPath '~/hooks'
		git config includeIf.onbranch:x.path ../shared; git config -f shared core.hooksPath link/_; ln -s dir link
		git config -f ~/inc include.path inc # a cycle`)
	want := []string{f.dir + "/.git/hooks", f.dir + "/dir/_", f.dir + "/link/_", f.home + "/hooks", "/system/hooks"}
	slices.Sort(want)
	if got := f.open().HookDirs(f.home); !slices.Equal(got, want) {
		t.Errorf("HookDirs: got %q, want %q", got, want)
	}
	if got, want := f.open().ConfigFiles(f.home), []string{f.dir + "/shared", f.home + "/inc"}; !slices.Equal(got, want) {
		t.Errorf("ConfigFiles: got %q, want %q", got, want)
	}
}
