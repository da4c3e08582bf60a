// Package screen runs a program on a pty and plays the user at it.
package screen

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Patience is how long a test waits for something that should happen at once.
const Patience = 30 * time.Second

// Keys that have no character of their own.
const (
	Enter  = "\r"
	Escape = "\x1b"
	CtrlC  = "\x03"
	CtrlD  = "\x04"
	CtrlZ  = "\x1a"
)

// A Screen is a terminal of 24 rows and 80 columns with a program on it.
type Screen struct {
	t      testing.TB
	cmd    *exec.Cmd
	master *os.File
	exited chan struct{}

	mu      sync.Mutex
	output  []byte
	matched int
	replies map[string]string
}

// Start runs cmd as a session's leader, with the terminal on the streams that
// are not set. The end of the test hangs up.
func Start(t testing.TB, cmd *exec.Cmd) *Screen {
	t.Helper()
	master, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	if err != nil {
		t.Fatal(err)
	}
	// A non-blocking copy, which Close can interrupt.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	master.Close()
	if err != nil {
		t.Fatal(err)
	}
	s := &Screen{t: t, cmd: cmd, master: os.NewFile(uintptr(fd), "pty"), exited: make(chan struct{}), replies: map[string]string{}}
	go s.record()
	go func() {
		_ = cmd.Wait()
		close(s.exited)
	}()
	t.Cleanup(func() {
		s.HangUp()
		select {
		case <-s.exited:
		case <-time.After(Patience):
			_ = cmd.Process.Kill()
			t.Error("the program outlived its terminal")
		}
	})
	return s
}

// Shell starts bash, a command without arguments, as an interactive shell with job
// control, and waits for its prompt.
func Shell(t testing.TB, bash *exec.Cmd) *Screen {
	t.Helper()
	bash.Args = append(bash.Args, "--norc", "--noprofile", "-i")
	bash.Env = append(bash.Environ(), "PS1="+Prompt, "TERM=xterm", "HISTFILE=", "INPUTRC=/dev/null")
	s := Start(t, bash)
	s.Expect(Prompt)
	return s
}

// Prompt is the prompt of a Shell.
const Prompt = "host> "

func (s *Screen) record() {
	buffer := make([]byte, 32<<10)
	for {
		n, err := s.master.Read(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.output = append(s.output, buffer[:n]...)
		for query, reply := range s.replies {
			fresh := string(s.output[max(0, len(s.output)-n-len(query)+1):])
			_, _ = s.master.WriteString(strings.Repeat(reply, strings.Count(fresh, query)))
		}
		s.mu.Unlock()
	}
}

// Answer makes the terminal type reply whenever query is printed.
func (s *Screen) Answer(query, reply string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[query] = reply
}

// Type presses keys.
func (s *Screen) Type(keys string) {
	s.t.Helper()
	if _, err := s.master.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
}

// Enter types a line at a Shell's prompt and skips past its echo.
func (s *Screen) Enter(line string) {
	s.t.Helper()
	s.Type(line + Enter)
	s.Expect("\n")
}

// Expect waits for text to appear after the last match, and returns what came
// between the two.
func (s *Screen) Expect(text string) (before string) {
	s.t.Helper()
	s.Until("the text "+strings.TrimSpace(text), func() (found bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if before, _, found = strings.Cut(string(s.output[s.matched:]), text); found {
			s.matched += len(before) + len(text)
		}
		return found
	})
	return before
}

// Until waits for a condition, and shows the screen if it never holds.
func (s *Screen) Until(what string, holds func() bool) {
	s.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > Patience {
			output := s.Output()
			s.t.Fatalf("waited in vain for %s; the terminal got:\n%q", what, output[max(0, len(output)-3000):])
		}
	}
}

// Output returns all that was printed.
func (s *Screen) Output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.output)
}

// Resize changes the window's size.
func (s *Screen) Resize(rows, columns uint16) {
	s.t.Helper()
	conn, err := s.master.SyscallConn()
	if err == nil {
		_ = conn.Control(func(fd uintptr) {
			err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
		})
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// HangUp closes the terminal.
func (s *Screen) HangUp() { s.master.Close() }

// Wait returns the program's exit status, or 128 plus the signal that killed it.
func (s *Screen) Wait() int {
	s.t.Helper()
	s.Until("the program's exit", func() bool {
		select {
		case <-s.exited:
			return true
		default:
			return false
		}
	})
	if status, ok := s.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return s.cmd.ProcessState.ExitCode()
}
