package migrate

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// released unpacks a state directory that the release of format 1 wrote, and returns its session with the most in it.
func released(t *testing.T) state.Dir {
	t.Parallel()
	testenv.Need(t, "tar")
	const stateDir = "home/.local/state/escrow"
	dir := t.TempDir()
	check(t, exec.Command("tar", "-C", dir, "--exclude=upper", "-xzf", "../../e2e/testdata/released/format-1-full.tar.gz", stateDir).Run())
	return state.Dir{State: filepath.Join(dir, stateDir), Name: "full"}
}

func wantWhole(t *testing.T, session state.Dir) {
	t.Helper()
	check(t, Run(session.State))
	described, err := state.Open(session.State, session.Name)
	check(t, err)
	rules, err := session.Policy()
	check(t, err)
	history, err := ledger.Open(session.History())
	check(t, err)
	defer history.Close()
	if described.Root != "/mnt/home/app" || rules.Root != described.Root || len(history.Tracks) != 1 || history.Undoable() != 3 {
		t.Fatalf("the session of %s has %d tracks and %d operations", described.Root, len(history.Tracks), history.Undoable())
	}
	digests := history.Digests()
	for _, operation := range history.OperationsSince(0) {
		operation.AddDigests(digests)
	}
	for digest := range digests {
		if !history.Store.Store.Intact(digest) {
			t.Errorf("%x is lost", digest)
		}
	}
	for _, name := range []string{packFile, largeDir, undoDir, indexFile, setAsideDir} {
		if exists(session.Path(name)) {
			t.Errorf("%s is still there", name)
		}
	}
}

func TestADirectoryWithoutItsMarkIsMigratedToo(t *testing.T) {
	session := released(t)
	check(t, os.WriteFile(state.FormatPath(session.State), []byte("the user's own"), 0o600))
	wantWhole(t, session)
	if mark, _ := os.ReadFile(state.FormatPath(session.State)); string(mark) != "the user's own" {
		t.Errorf("the user's file has become %q", mark)
	}
}

func TestNothingIsMigratedWhileAnOlderEscrowIsLive(t *testing.T) {
	session := released(t)
	live, err := session.GoLive()
	check(t, err)
	err = Run(session.State)
	mark, _ := os.ReadFile(state.FormatPath(session.State))
	if err == nil || !strings.Contains(err.Error(), "session full") || string(mark) != string(oldMark) || exists(state.StoreDir(session.State)) {
		t.Fatalf("got %v, and the mark %q", err, mark)
	}
	check(t, live.Close())
	wantWhole(t, session)
}

func TestARunThatWasKilledIsStillRecovered(t *testing.T) {
	session := released(t)
	check(t, os.WriteFile(session.Path(liveFile), []byte(`"boot" 7 "make all"`+"\n"), 0o600))
	wantWhole(t, session)
	if phase, run := session.Phase(); phase != state.Running || run != (state.Run{Boot: "boot", Mounted: 7, Label: "make all"}) {
		t.Errorf("got %s and %+v", phase, run)
	}
}

func TestADamagedSessionKeepsItsFilesAndStopsNoOther(t *testing.T) {
	session := released(t)
	damaged := state.Dir{State: session.State, Name: "copied"}
	check(t, os.Truncate(damaged.Path(ledger.FileName), 20))
	wantWhole(t, session)
	_, err := ledger.Open(damaged.History())
	if !errors.Is(err, wire.ErrDamaged) || !exists(damaged.Path(packFile)) {
		t.Errorf("its ledger gives %v", err)
	}
}
