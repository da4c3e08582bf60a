package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// Run as "watch-directory DIR", the test binary is a file watcher until its input ends.
func init() {
	if len(os.Args) != 3 || os.Args[1] != "watch-directory" {
		return
	}
	go func() { panic(printChanges(os.Args[2])) }()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// printChanges asks for the events that Node's fs.watch does, and reads each file as it hears of it.
func printChanges(dir string) error {
	fd, err := unix.InotifyInit()
	if err != nil {
		return err
	}
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_ATTRIB|unix.IN_CREATE|unix.IN_MODIFY|unix.IN_DELETE|unix.IN_MOVE); err != nil {
		return err
	}
	fmt.Println("watching")
	events, buffer := os.NewFile(uintptr(fd), "inotify"), make([]byte, 4096)
	for {
		n, err := events.Read(buffer)
		if err != nil {
			return err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:])
			name := string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))
			text, _ := os.ReadFile(filepath.Join(dir, name)) // it may be gone again
			fmt.Printf("%s holds %s\n", name, text)
			rest = rest[end:]
		}
	}
}

func TestAWatcherInsideHearsOfASave(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{".", "src/deep"} {
		t.Run("in "+filepath.Base(dir), func(t *testing.T) {
			eachCase(t, waysToSave, func(_ *testing.T, m *harness.Machine, save string) {
				m.Write(dir+"/page", "first\n")
				watcher := m.Start(m.Command("escrow", "run", "-q", "--", scratch.Current().Self(), "watch-directory", dir))
				watcher.Expect("watching\n")
				for _, text := range []string{"second", "third"} {
					m.Sh(fmt.Sprintf(save, "s/.*/"+text+"/", dir+"/page")).Want(0)
					watcher.Expect("page holds " + text + "\n")
				}
				m.Write(dir+"/added", "new\n")
				watcher.Expect("added holds new\n")
				watcher.Wait().Want(0)
				m.WantPending()
			})
		})
	}
}

func TestCommittedWorkIsNoChangeAfterACrash(t *testing.T) {
	eachCase(t, map[string]string{
		"no edit":          "true",
		"an append":        "echo user >>f",
		"a save by rename": "sed -i s/agent/user/ f d/new",
		"a removal":        "rm -r f d",
		"a new file":       "echo user >gone",
	}, func(t *testing.T, m *harness.Machine, onHost string) {
		m.Sh("echo old >f; echo old >gone").Want(0)
		shell := m.Live()
		m.Inside("echo agent >>f; mkdir d; echo agent >d/new; rm gone").Want(0)
		m.Escrow("commit").Want(0)
		m.Sh(onHost).Want(0)
		shell.KillKeeper()
		wantNoChange(t, m)
	})
}

func TestACrashDoesNotTurnAConflictIntoAnOverwrite(t *testing.T) {
	eachCase(t, map[string]string{"no review": "true", "status": "escrow status"}, func(t *testing.T, m *harness.Machine, review string) {
		m.Write("f", nineLines)
		shell := m.Live()
		shell.Do(readOldText)
		m.Sh("sed -i s/2/user/ f; " + review).Want(0)
		shell.Do(writeOldText)
		shell.KillKeeper()
		wantConflict(t, m, "f", nineLinesWith("2", "agent"))
	})
}
