package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
)

// blockOnOutput starts escrow with both of its outputs on a pipe that is full, and waits until it is
// stuck writing there. The function that it returns reads the pipe, and returns what escrow printed.
func blockOnOutput(t *testing.T, m *harness.Machine, args ...string) (read func() string) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	size, err := unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, 1)
	if err == nil {
		_, err = writer.Write(make([]byte, size))
	}
	cmd := m.Command("escrow", args...)
	cmd.Stdout, cmd.Stderr = writer, writer
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	writer.Close()
	m.Await("escrow to wait for its reader", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", cmd.Process.Pid))
		for _, thread := range threads {
			var call, fd int
			state, _ := os.ReadFile(thread)
			if _, err := fmt.Sscanf(string(state), "%d 0x%x", &call, &fd); err == nil && call == unix.SYS_WRITE && (fd == 1 || fd == 2) {
				return true
			}
		}
		return false
	})
	return func() string {
		output, _ := io.ReadAll(reader)
		_ = cmd.Wait() // the output says how it went
		return string(output[size:])
	}
}

func TestASlowReaderHoldsNoLock(t *testing.T) {
	const state = "~/.local/state/escrow/"
	cutLedgerShort := func(_ *testing.T, m *harness.Machine) { m.Sh("truncate -s -1 " + state + "sessions/s/ledger").Want(0) }
	for _, c := range []struct {
		command, prints string
		prepare         func(*testing.T, *harness.Machine)
	}{
		{"commit --dry-run", "added    a", nil},
		{"commit --json", "was cut short", cutLedgerShort},
		{"discard", "was cut short", cutLedgerShort},
		{"rewind 0", "was cut short", cutLedgerShort},
		{"prune", "was cut short", cutLedgerShort},
		{"learn --list", "no proposals", nil},
		{"undo", "later steps overwrote a", func(_ *testing.T, m *harness.Machine) {
			m.Escrow("discard", "-s", "s").Want(0)
			m.Inside("echo 2 >a", "-s", "s").Want(0)
		}},
		{"status", "finished a commit", func(t *testing.T, m *harness.Machine) {
			killedAt(t, m, 1, (*tracedCall).swaps, "commit", "-s", "s")
		}},
		{"run true", "stored 1 damaged version again", func(_ *testing.T, m *harness.Machine) {
			m.Sh("truncate -s -1 " + state + "store/packs/*").Want(0)
			m.Escrow("commit", "-s", "s").Want(1)
		}},
	} {
		t.Run(c.command, func(t *testing.T) {
			t.Parallel()
			m := harness.New(t)
			m.Inside("echo 1 >a", "-s", "s").Want(0)
			if c.prepare != nil {
				c.prepare(t, m)
			}
			read := blockOnOutput(t, m, append([]string{"-s", "s"}, strings.Fields(c.command)...)...)
			for _, lock := range []string{"sessions/s/lock", "commit.lock", "learned"} {
				if file, err := os.Open(m.Path(state + lock)); err == nil {
					if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
						t.Errorf("%s is held: %v", lock, err)
					}
					_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // a child of another test may have the descriptor for a moment
					file.Close()
				}
			}
			if output := read(); !strings.Contains(output, c.prints) {
				t.Errorf("want %q in:\n%s", c.prints, output)
			}
		})
	}
}
