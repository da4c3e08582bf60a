package harness

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/testenv/screen"
)

// A fataler is a Go test or a script.
type fataler interface {
	Fatalf(format string, args ...any)
}

// helper returns t's Helper method, if it has one.
func helper(t fataler) func() {
	if t, ok := t.(interface{ Helper() }); ok {
		return t.Helper
	}
	return func() {}
}

func eventually(holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > screen.Patience {
			return false
		}
	}
	return true
}

func await(t fataler, what string, holds func() bool) {
	helper(t)()
	if !eventually(holds) {
		t.Fatalf("waited in vain for %s", what)
	}
}

func exitStatus(err error) (int, error) {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return 0, err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}

type syncBuffer struct {
	mu      sync.Mutex
	builder strings.Builder
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.builder.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.builder.String()
}

// A Process is a command in the background, with a pipe for its input.
type Process struct {
	t              fataler
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr syncBuffer
	matched        int
	exited         chan struct{}
	err            error
}

func start(t fataler, cmd *exec.Cmd) (*Process, error) {
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	var err error
	if p.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Send writes a line to the standard input.
func (p *Process) Send(line string) {
	helper(p.t)()
	if _, err := io.WriteString(p.stdin, line+"\n"); err != nil {
		p.t.Fatalf("%v, to %v", err, p.sofar())
	}
}

// Expect waits for text on the standard output after the last match, and returns
// what came between the two.
func (p *Process) Expect(text string) (before string) {
	helper(p.t)()
	var found bool
	eventually(func() bool {
		exited := p.hasExited()
		before, _, found = strings.Cut(p.stdout.String()[p.matched:], text)
		return found || exited
	})
	if !found {
		p.t.Fatalf("waited in vain for %q from %v", text, p.sofar())
	}
	p.matched += len(before) + len(text)
	return before
}

// Signal sends the process a signal.
func (p *Process) Signal(sig os.Signal) {
	helper(p.t)()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("%v, to %v", err, p.sofar())
	}
}

// Wait closes the standard input and waits for the exit.
func (p *Process) Wait() Result {
	helper(p.t)()
	p.stdin.Close()
	if !eventually(p.hasExited) {
		p.t.Fatalf("waited in vain for the exit of %v", p.sofar())
	}
	result := p.sofar()
	var err error
	if result.Status, err = exitStatus(p.err); err != nil {
		p.t.Fatalf("%v, from %v", err, result)
	}
	return result
}

func (p *Process) sofar() Result {
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), t: p.t, argv: p.cmd.Args}
}

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *Process) kill() {
	p.stdin.Close()
	_ = p.cmd.Process.Kill()
	<-p.exited
}
