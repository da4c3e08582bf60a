package collect_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/collect"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

const mb = 1 << 20

// gc collects, and returns how many whole megabytes the store then has.
func gc(p *fixture.Project, keepUndo time.Duration) string {
	p.Ledger.Store.Close()
	_, err := collect.Collector{StateDir: p.Session.State, KeepUndo: keepUndo, Thorough: true, Notify: p.Notify}.Run()
	p.Check(err)
	return fmt.Sprint(collect.DiskUse(state.StoreDir(p.Session.State)) / mb)
}

func newProject(t *testing.T) *fixture.Project {
	t.Parallel()
	testenv.Need(t, "git")
	return fixture.New(t, "git init -q --template=; printf 'build\\nlocal\\n' >.gitignore; echo mine >local")
}

const build = "mkdir -p build; head -c 2097152 /dev/urandom >build/out"

func TestPendingStepsAreNeverCollected(t *testing.T) {
	p := newProject(t)
	for range 3 {
		p.Step(build)
	}
	p.Want("the store", gc(p, 0), "6")
	for _, revision := range p.Ledger.Tracks[p.Path("build/out")].Revisions {
		if !p.Ledger.Store.Intact(revision.Version) {
			t.Errorf("step %d is lost", revision.Step)
		}
	}
}

func TestUndoIsKeptUntilItExpires(t *testing.T) {
	p := newProject(t)
	p.Step("head -c 2097152 /dev/urandom >source")
	p.Step("head -c 2097152 /dev/urandom >source")
	p.Discard()
	p.Want("the store", gc(p, time.Hour), "4")
	p.Want("the store once undo has expired", gc(p, 0), "0")
	if _, err := p.Ledger.LastOperation(); !errors.Is(err, ledger.ErrNothingToUndo) {
		t.Errorf("an undo gives %v", err)
	}
}

func TestOfAnIgnoredDirectoryOnlyTheLatestBuildIsKept(t *testing.T) {
	p := newProject(t)
	p.Step(build + "; echo first >local; echo first >source")
	p.Step(build)
	p.Commit()
	p.Want("the store after two builds", gc(p, time.Hour), "2")
	first := p.OnHost("cksum build/out")
	p.Step(build)
	p.Step(build + "; echo second >source")
	p.Commit()
	p.Want("the store after two more", gc(p, time.Hour), "4")

	p.Check(p.UndoCommit())
	p.Want("the build after one undo", p.OnHost("cksum build/out"), first)
	// The first commit's build can no longer be undone, but a small ignored file can.
	p.Check(p.UndoCommit())
	p.Want("the host after two", p.OnHost("cat local; ls; cksum build/out"), "mine\nbuild\nlocal\n"+first)
	p.Review()
	p.Commit()
	p.Want("the host after committing again", p.OnHost("cat local source"), "first\nsecond\n")
}

func TestNothingIsFreedWhileASessionCannotBeRead(t *testing.T) {
	p := newProject(t)
	p.Step("head -c 2097152 /dev/urandom >source")
	p.Ledger.Store.Close()
	p.Check(os.WriteFile(p.Session.Path(ledger.FileName), []byte("damaged"), 0o600))
	_, err := collect.Collector{StateDir: p.Session.State, Thorough: true}.Run()
	if size := collect.DiskUse(state.StoreDir(p.Session.State)); err == nil || !strings.Contains(err.Error(), "session test") || size < 2*mb {
		t.Errorf("got %v, and %d bytes are left", err, size)
	}
}

func TestPeriods(t *testing.T) {
	for text, want := range map[string]string{"30d": "30d", "0": "0d", "48h": "2d", "12h": "12h", "90m": "1h30m0s", "-1h": "", "d": "", "1.5d": "", "99999d": "", "": ""} {
		period, err := collect.ParsePeriod(text)
		if (err != nil) != (want == "") || err == nil && collect.FormatPeriod(period) != want {
			t.Errorf("%q is %v with %v, want %q", text, period, err, want)
		}
	}
}
