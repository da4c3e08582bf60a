package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/wire"
)

// twoSteps stages two steps, and returns what names a file of their session.
func twoSteps(t *testing.T) (*harness.Machine, func(name string) string) {
	t.Helper()
	t.Parallel()
	m := harness.New(t)
	m.Inside("echo first-version > a", "-s", "s").Want(0)
	m.Inside("echo second-version > a; echo other > b; echo cached > ${TMPDIR:-/tmp}/scratch-$$", "-s", "s").Want(0)
	return m, func(name string) string {
		if name == "pack" { // that of the second step
			packs, _ := filepath.Glob(filepath.Join(m.Home, ".local/state/escrow/store/packs/*"))
			return packs[1]
		}
		return filepath.Join(m.Home, ".local/state/escrow/sessions/s", name)
	}
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, change(data), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func wantBothSteps(m *harness.Machine) {
	m.Escrow("commit", "-s", "s").Want(0)
	m.Sh("cat a b").WantStdout("second-version\nother\n")
}

func TestATruncatedLedgerIsRecordedAgainFromTheStage(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("ledger"), func(data []byte) []byte { return data[:len(data)-10] })
	m.Inside("cat a", "-s", "s").Want(0).WantStdout("second-version\n").WantStderr("was cut short")
	m.Escrow("show", "-s", "s", "--step", "1", "a").WantStdout("first-version\n")
	wantBothSteps(m)
}

func TestADamagedLedgerIsRefusedWithAFixThatWorks(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("ledger"), func(data []byte) []byte { return bytes.Replace(data, []byte("first"), []byte("worst"), 1) })
	m.Escrow("commit", "-s", "s").Want(1).WantStderr("damaged").WantStderr("move that file away")
	m.Inside("true", "-s", "s").Want(125).WantStderr("damaged")
	if err := os.Remove(file("ledger")); err != nil {
		t.Fatal(err)
	}
	wantBothSteps(m)
}

func TestALostLedgerIsRecordedAgainBeforeAnotherIsolationTakesTheStage(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has two isolations")
	}
	m, file := twoSteps(t)
	m.Sh("rm " + file("ledger")).Want(0)
	other := harness.ByIsolation("landlock", "namespaces")
	m.Sh(text.ShellJoin(harness.RealEscrow(), "run", "-s", "s", "--isolation", other, "--", "cat", "a")).Want(0).WantStdout("second-version\n")
	wantBothSteps(m)
}

func TestADamagedVersionIsNeverCommitted(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("pack"), func(data []byte) []byte { return bytes.Replace(data, []byte("second"), []byte("secant"), 1) })
	wantUntouched := m.Snapshot(m.Home)
	m.Escrow("commit", "-s", "s").Want(1).WantStderr("stored copy is damaged")
	wantUntouched()
	// The staged file is whole, so that even a discard loses nothing.
	m.Escrow("discard", "-s", "s", "a").Want(0).WantStderr("stored 1 damaged version again")
	m.Escrow("undo", "-s", "s").Want(0)
	wantBothSteps(m)
}

func TestAVersionThatIsLostOnBothSidesCanBeDiscarded(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("pack"), func(data []byte) []byte { return bytes.Replace(data, []byte("second"), []byte("secant"), 1) })
	m.Sh("rm " + file(harness.Either("upper", "copy")+m.Project+"/a")).Want(0)
	m.Escrow("diff", "-s", "s").Want(1).WantStderr("a: its stored copy is damaged").WantStderr("`escrow discard PATH -s s`")
	m.Inside("true", "-s", "s").Want(125).WantStderr("escrow discard PATH")
	m.Escrow("discard", "a", "-s", "s").Want(0)
	m.Inside("ls", "-s", "s").Want(0).WantStdout("b\n")
}

func TestWhatGoesMissingFromAnIdleStageIsNoDeletion(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]string{"all": "", "a directory": "PROJECT/data", "files": "PROJECT/data/* STAGEPROJECT/[gx]*"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := harness.New(t)
			m.Sh("mkdir data; echo mine >data/old; touch gone").Want(0)
			m.Inside("echo new >data/new; echo work >x; rm gone", "-s", "s").Want(0)
			stage := filepath.Join(m.Home, ".local/state/escrow/sessions/s", harness.Either("upper", "copy"))
			m.Sh("rm -r " + stage + strings.NewReplacer("STAGE", stage, "PROJECT", m.Project).Replace(lost)).Want(0)
			m.Inside("ls; cat data/* x", "-s", "s").Want(0).WantStdout("data\nx\nnew\nmine\nwork\n")
			m.Escrow("commit", "-s", "s").Want(0)
			m.Sh("ls; cat data/* x").WantStdout("data\nx\nnew\nmine\nwork\n")
		})
	}
}

// A power cut can leave any unsynced file empty: here the stage's copy of a recorded file.
func TestAfterARestartTheStageIsWrittenAgain(t *testing.T) {
	m, file := twoSteps(t)
	boot := strings.TrimSpace(m.Read("/proc/sys/kernel/random/boot_id"))
	rewrite(t, file("manifest"), func(data []byte) []byte {
		frames, _ := wire.CutHeader(data, "manifest")
		payload, _, _ := wire.CutFrame(frames)
		payload = bytes.Replace(payload, []byte(boot), bytes.Repeat([]byte("0"), len(boot)), 1)
		return append(wire.AppendFrameHeader(wire.Header("manifest"), payload), payload...)
	})
	rewrite(t, file(harness.Either("upper", "copy")+m.Project+"/a"), func([]byte) []byte { return nil })
	m.Inside("cat a", "-s", "s").Want(0).WantStdout("second-version\n")
	wantBothSteps(m)
}

func TestARunCutShortByARestartIsNoticed(t *testing.T) {
	m, file := twoSteps(t)
	session := state.Dir{State: m.Path("~/.local/state/escrow"), Name: "s"}
	if err := session.BeginRunning(state.Run{Boot: "another boot", Mounted: 1, Label: "make"}); err != nil {
		t.Fatal(err)
	}
	rewrite(t, file("pack"), func(data []byte) []byte { return data[:len(data)-1] })
	status := m.Escrow("status", "-s", "s").Want(0).WantStderr("a restart cut session s short").Stdout
	if !strings.Contains(status, "make (recovered)") || strings.Contains(status, "Scratch") {
		t.Errorf("the status is\n%s", status)
	}
	wantBothSteps(m)
}

func TestALossFromTheStageOutlastsARewindOfItsDirectory(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("mkdir d; echo mine >d/old").Want(0)
	m.Inside("echo work >d/new", "-s", "s").Want(0)
	m.Inside("chmod 700 d", "-s", "s").Want(0)
	m.Sh("rm ~/.local/state/escrow/sessions/s/" + harness.Either("upper", "copy") + m.Project + "/d/*").Want(0)
	m.Escrow("rewind", "1", "-s", "s").Want(0)
	m.Inside("cat d/*", "-s", "s").Want(0).WantStdout("work\nmine\n")
}

func TestADamagedVersionIsMendedBeforeARunChangesIt(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("pack"), func(data []byte) []byte { return bytes.Replace(data, []byte("second"), []byte("secant"), 1) })
	m.Escrow("diff", "-s", "s").Want(1)
	m.Inside("echo third >a", "-s", "s").Want(0).WantStderr("stored 1 damaged version again")
	m.Escrow("rewind", "2", "-s", "s").Want(0)
	wantBothSteps(m)
}

func TestMendingAVersionDoesNotHideALostLedger(t *testing.T) {
	m, file := twoSteps(t)
	rewrite(t, file("pack"), func(data []byte) []byte { return data[:len(data)-3] })
	m.Escrow("commit", "-s", "s").Want(1)
	m.Sh("rm " + file("ledger")).Want(0)
	wantBothSteps(m)
}
