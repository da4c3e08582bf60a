package gitrepo

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// stage runs a script, and returns what it did to top's .git as an edit to a copy from before.
func stage(top, in fixture, script string) (edit Edit, changed []string) {
	host := filepath.Join(top.home, "host")
	if err := os.CopyFS(host, os.DirFS(filepath.Join(top.dir, ".git"))); err != nil {
		top.t.Fatal(err)
	}
	before, state := top.snapshot(".git"), in.state()
	in.sh(script)
	after := top.snapshot(".git")
	for name, old := range before {
		if now, ok := after[name]; !ok {
			changed = append(changed, name)
		} else if now == old {
			delete(after, name)
		}
	}
	changed = slices.AppendSeq(changed, maps.Keys(after))
	read := func(rel string) ([]byte, bool) {
		data, ok := after[rel]
		return []byte(data), ok
	}
	repo := &Repo{GitDir: filepath.Join(host, state.GitPrefix), CommonDir: filepath.Join(host, state.CommonPrefix)}
	objects := NewObjects(repo.CommonDir, stagedFiles(host, after))
	top.t.Cleanup(objects.Close)
	staged := state.After(read, changed)
	if state.InTables() {
		staged = in.state()
	}
	return Edit{repo, state, state, staged, read, objects}, changed
}

// stagedFiles has the given files, by their paths below dir.
func stagedFiles(dir string, files map[string]string) StagedFiles {
	return StagedFiles{
		Packs: func(string) (names []string) {
			for name := range files {
				names = append(names, filepath.Base(name))
			}
			return names
		},
		Open: func(path string) io.ReaderAt {
			if data, ok := files[strings.TrimPrefix(path, dir+"/")]; ok {
				return strings.NewReader(data)
			}
			return nil
		},
	}
}

func TestLoss(t *testing.T) {
	const (
		side   = "git checkout -qb side; commit s1; commit s2; git checkout -q main; commit two; "
		afresh = "rm -rf .git; git init -q; git add -A; git commit -qm fresh; git gc -q"
		amend  = "git commit -q --amend --allow-empty -m again; "
		stash  = "echo 1 >a; git stash -q; echo 2 >a; git stash -q"
	)
	for _, c := range []struct {
		setUp, agent, want string
		whole              bool
		stashes            int
	}{
		{setUp: side, agent: "commit three; git gc -q --prune=now"},
		{setUp: side + "git gc -q", agent: amend + "commit three; git reset -q HEAD~; " + amend + "git gc -q"},
		{setUp: side, agent: "git rebase -q main side; git branch -m renamed"},
		{setUp: side + "git merge -q -m merge side; git gc -q", agent: "git branch -d side"},
		{setUp: side + "git update-ref refs/remotes/origin/side side", agent: "git branch -D side"},
		{setUp: side + "git tag -am v1 v1 side; git gc -q", agent: "git branch -D side"},
		{setUp: side + "git update-ref refs/remotes/origin/side side; git branch -D side", agent: "git update-ref -d refs/remotes/origin/side"},
		{setUp: side, agent: "for n in 1 2 3 4 5 6 7 8; do GIT_COMMITTER_DATE=2001-01-0${n}T00:00:00 git commit -q --allow-empty -m old; done"},
		{setUp: stash, agent: "echo 3 >a; git stash -q; git stash pop -q; git gc -q"},
		{setUp: side + "git gc -q", agent: "git branch -D side", want: "2 commits of side"},
		{setUp: side + "git tag -am v1 v1 side; git branch -D side", agent: "git tag -d v1", want: "2 commits of tags/v1"},
		{setUp: side + "git checkout -q --detach side; commit s3", agent: "git checkout -q main", want: "1 commit of the detached HEAD"},
		{setUp: side + "commit three", agent: "git reset -q --hard HEAD~2; commit other; " + amend, want: "2 commits of main"},
		{setUp: side + "commit three", agent: amend + "git reset -q --hard HEAD~2", want: "2 commits of main"},
		{setUp: side, agent: amend + "git reflog expire --expire=all --all", want: "1 commit of main"},
		{setUp: side + "git gc -q", agent: afresh, want: "4 commits of main, side", whole: true},
		{setUp: stash, agent: "git stash drop -q 1", stashes: 1},
		{setUp: stash, agent: "git stash clear", stashes: 2},
	} {
		f := newRepo(t)
		f.sh(c.setUp)
		edit, _ := stage(f, f, c.agent)
		loss, whole := edit.LostCommits()
		staged, _ := os.ReadFile(f.open().reflogPath(Stash))
		if stashes := edit.LostStashes(edit.Host.reflog(edit.Now, Stash), staged); loss != c.want || whole != c.whole || stashes != c.stashes {
			t.Errorf("%s: lost %q, whole: %v, and %d stashes", c.agent, loss, whole, stashes)
		}
	}
}

func TestObjectsAgreeWithGit(t *testing.T) {
	const versions = "for n in 1 2 3 4 5 6; do (seq 30000 | sed ${n}000s/$/x/; echo $n) >dir/c; git commit -qam $n; done; git tag -am v1 v1; "
	for _, c := range []struct{ init, pack string }{
		{"", "git gc -q; commit loose"},
		{"--object-format=sha256", "git -c repack.useDeltaBaseOffset=false repack -qad"},
		{"", "git repack -qad; rm .git/objects/pack/*.idx; git index-pack --index-version=2,100 .git/objects/pack/*.pack"},
		{"", "mv .git ../lender; git clone -q --shared ../lender ../borrower; mv ../borrower/.git ."},
	} {
		f := newRepo(t, c.init)
		f.sh(versions + c.pack)
		objects := NewObjects(filepath.Join(f.dir, ".git"), stagedFiles("", nil))
		defer objects.Close()
		// An object is given only if it hashes to its name.
		for line := range strings.Lines(f.sh("git cat-file --batch-all-objects --batch-check")) {
			if kind, _ := objects.read(strings.Fields(line)[0]); kind != strings.Fields(line)[1] {
				t.Errorf("%s: read %s as %q", c.pack, line, kind)
			}
		}
		if id, _ := objects.fileAt(f.sh("git rev-parse v1"), "dir/c"); id != f.sh("git rev-parse v1:dir/c") {
			t.Errorf("%s: dir/c is %q", c.pack, id)
		}
	}
}

func FuzzPack(f *testing.F) {
	f.Add([]byte(packIndexMagic), []byte("\x00\x60\x01"), []byte("\x01\x01\x91\x00\x01"))
	f.Fuzz(func(t *testing.T, index, data, delta []byte) {
		objects, p := NewObjects("/nonexistent", stagedFiles("", nil)), pack{index: bytes.NewReader(index), data: bytes.NewReader(data)}
		p.find(make([]byte, 20))
		if _, unpacked := objects.unpack(p, 1, 20); max(len(unpacked), len(applyDelta(data, delta))) > 2*maxObject {
			t.Fatal("too large")
		}
	})
}
