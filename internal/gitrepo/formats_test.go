package gitrepo

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/tree"
)

func newTableRepo(t *testing.T) fixture {
	t.Helper()
	t.Setenv("PATH", testenv.CurrentGit(t)+":"+os.Getenv("PATH"))
	f := newRepo(t, "--ref-format=reftable")
	f.sh("git config maintenance.autoDetach false")
	return f
}

func TestDriftInTables(t *testing.T) {
	f := newTableRepo(t)
	for _, c := range [][2]string{
		{"commit two; git tag v1; git pack-refs --all", ""},
		{"git reset -q HEAD~", "reset main"},
		{"git switch -qc fix", "switched from main to fix"},
	} {
		since := f.state()
		f.sh(c[0])
		if got := f.open().Drift(since); got != c[1] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[1])
		}
	}
	// An earlier escrow stored only a digest of the list, which it read twice for a main work tree.
	stored := State{Reftable: f.sh("cat .git/reftable/tables.list .git/reftable/tables.list | sha256sum | cut -c-64")}
	unchanged := f.open().Drift(stored)
	f.sh("git tag v2")
	if changed := f.open().Drift(stored); unchanged != "" || changed == "" {
		t.Errorf("unchanged: %q, changed: %q", unchanged, changed)
	}
}

func TestParseLayout(t *testing.T) {
	const v1 = "[core]\nrepositoryFormatVersion = 1\n[extensions]\n"
	for config, want := range map[string]Layout{
		"":                            {IDSize: 20},
		"[extensions]\nfuture = true": {IDSize: 20},
		v1 + "refStorage = reftable\nobjectFormat = sha256\nworktreeConfig": {Tables: true, IDSize: 32},
		v1 + "future = true":                  {},
		v1 + "refStorage = files://elsewhere": {},
		v1 + "objectFormat = sha3":            {},
		"[core]\nrepositoryFormatVersion = 2": {},
		"[core":                               {},
	} {
		if got, err := ParseLayout([]byte(config)); got != want || errors.Is(err, ErrLayout) != (want == Layout{}) {
			t.Errorf("%q: got %+v, %v", config, got, err)
		}
	}
}

// refresh does to the index what a commit does, with other's entries.
func (f fixture) refresh(other []byte) {
	f.t.Helper()
	host, err := tree.Open("/")
	if err != nil {
		f.t.Fatal(err)
	}
	defer host.Close()
	adopted, err := AdoptIndex(other, nil, time.Time{})
	fresh, modified := f.open().RefreshIndex(host, adopted, time.Now(), func(string) bool { return false })
	f.write(".git/index", string(fresh))
	if err = errors.Join(err, os.Chtimes(filepath.Join(f.dir, ".git/index"), modified, modified)); err != nil {
		f.t.Fatal(err)
	}
}

func TestRefreshIndex(t *testing.T) {
	for _, setUp := range []string{"true", "git update-index --index-version 4", "git sparse-checkout set --cone --sparse-index deep"} {
		f := newRepo(t)
		f.sh("mkdir -p deep/er; echo d >deep/er/" + strings.Repeat("d", 200) + "; echo e >deep/file; printf 'x\\n' >unix; git add .; commit two; " + setUp)
		// Git converts no line ends here, so that file has changed. The index is made to say that a has not.
		f.sh("printf 'x\\r\\n' >unix; echo A >a; echo new >deep/new; git add deep; touch -t 200101010000 a b unix; git add a")
		forged, _ := parseIndex(f.read(".git/index"))
		old, _ := parseIndex([]byte(f.sh("GIT_INDEX_FILE=../old git read-tree HEAD; cat ../old; echo")))
		forged.entries[0].id = old.entries[0].id
		f.refresh(forged.encode())
		if got := f.sh("git diff-files --name-only; git diff-index --cached --name-only HEAD"); got != "a\nunix\ndeep/new" {
			t.Errorf("%s: git takes for changed:\n%s", setUp, got)
		}
		cached := f.sh("git fsck --no-dangling; git write-tree")
		if ix, _ := parseIndex(f.read(".git/index")); ix.version != forged.version {
			t.Errorf("%s: the version became %d", setUp, ix.version)
		}
		if want := f.sh("git read-tree HEAD; git add deep; git write-tree"); cached != want {
			t.Errorf("%s: the index adds up to %s, want %s", setUp, cached, want)
		}
	}
}
