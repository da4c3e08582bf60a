package gitrepo

import (
	"slices"
	"strings"
	"testing"
)

func TestIndexDigest(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		f := newRepo(t, "--object-format="+format)
		digest := func() [32]byte {
			sum, err := IndexDigest(f.read(".git/index"))
			if err != nil {
				t.Fatal(err)
			}
			return sum
		}
		seen := map[[32]byte]bool{digest(): true}
		for _, refresh := range []string{
			"touch -t 200101010000 a; git status", "git update-index --index-version 4",
			"git -c core.untrackedCache=true status", "touch -t 200201010000 a; git -c index.threads=2 status",
		} {
			before := f.read(".git/index")
			if f.sh(refresh); !seen[digest()] || slices.Equal(before, f.read(".git/index")) {
				t.Errorf("%s: %s changed the digest, or not the bytes", format, refresh)
			}
		}
		for _, change := range []string{
			"echo x >a; git add a", "git update-index --chmod=+x a", "git mv b bb", "touch n; git add -N n", "git add n",
			"git update-index --assume-unchanged a", "git update-index --skip-worktree bb", "git rm -q --cached dir/c",
			"git update-index --add --cacheinfo 100644,$(git hash-object a)," + strings.Repeat("long/", 900) + "name",
			`printf "100644 $(git hash-object a) 2\tu\n" | git update-index --index-info`,
		} {
			if f.sh(change); seen[digest()] {
				t.Errorf("%s: %.60s left the digest alone", format, change)
			}
			seen[digest()] = true
		}
		damaged := f.read(".git/index")
		damaged[indexHeaderSize]++
		if _, err := IndexDigest(damaged); err == nil {
			t.Error("a wrong checksum passed")
		}
	}
	f := newRepo(t)
	f.sh("git update-index --split-index")
	if _, err := IndexDigest(f.read(".git/index")); err == nil {
		t.Error("a split index passed")
	}
}

func TestMergeIndex(t *testing.T) {
	const add = "add() { git update-index --add --cacheinfo 100644,$(echo $2 | git hash-object -w --stdin),$1; }; "
	for _, format := range []string{"sha1", "sha256"} {
		f := newRepo(t, "--object-format="+format)
		base := f.read(".git/index")
		after := func(script string) []byte {
			f.write(".git/index", string(base))
			f.sh(add + script)
			return f.read(".git/index")
		}
		for _, c := range []struct {
			host, staged string
			clean        bool
		}{
			{"add a 1", "add b 2; add dir/new 3", true},
			{"add a 1", "add a 1; git update-index --index-version 4", true},
			{"git update-index --force-remove a", "git update-index --skip-worktree b", true},
			{"add x.y 1", "add x 1; add x0/z 1", true},
			{"add a 1", "add a 2", false},
			{"add a 1", "git update-index --force-remove a", false},
			{"add x 1; add x.y 1", "add x/y 2", false},
			{"add a 1", "git update-index --split-index", false},
		} {
			merged, ok := MergeIndex(base, after(c.host), after(c.staged))
			if ok != c.clean {
				t.Errorf("%s with %s: clean is %v", c.host, c.staged, ok)
			}
			if !ok {
				continue
			}
			const inspect = "git ls-files -sv; git status --porcelain; git write-tree; git fsck --no-dangling"
			after(c.host + "; " + c.staged)
			want := f.sh(inspect)
			f.write(".git/index", string(merged))
			if got := f.sh(inspect); got != want {
				t.Errorf("%s with %s: got\n%s\nwant\n%s", c.host, c.staged, got, want)
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	one := index{hashSize: 20, entries: []entry{{stat: make([]byte, statSize), id: make([]byte, 20), name: []byte("a/b"), extended: 0x4000}}}
	seed := one.encode()
	clear(seed[len(seed)-20:]) // with no checksum, mutations get past it
	f.Add(seed, seed)
	f.Fuzz(func(t *testing.T, base, other []byte) {
		_, _ = joinSplit(make([]entry, 100), make([]entry, 2), other)
		merged, ok := MergeIndex(base, base, other)
		if !ok {
			return
		}
		NewObjects("/nonexistent", StagedFiles{}).SparseTrees(merged)
		want, _ := IndexDigest(other)
		if got, err := IndexDigest(merged); err != nil || got != want {
			t.Fatalf("taking one side's changes gave another index: %v", err)
		}
	})
}
