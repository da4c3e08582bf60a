package gateway

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// Process is a server that has started.
type Process interface {
	Signal(syscall.Signal)
	// Wait returns the exit status, which is 128+N after signal N.
	Wait() (int, error)
}

// grace is how long a server gets to exit after its input is closed, and again after SIGTERM.
const grace = 2 * time.Second

// Run starts a server on three streams of its own, and relays until it has
// exited. It returns the server's exit status.
func Run(config Config, start func(streams []*os.File) (Process, error)) (status int, err error) {
	ours, theirs, err := makePipes()
	defer closeAll(ours)
	var server Process
	if err == nil {
		server, err = start(theirs)
	}
	if closeAll(theirs); err != nil {
		return 0, err
	}
	// A client that stops reading would otherwise kill this process before the session is closed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	input, output, messages := ours[0], &pipeEnd{file: ours[1]}, &pipeEnd{file: ours[2]}
	hungUp, exited, told := make(chan struct{}), make(chan struct{}), make(chan struct{})
	g := newGateway(config, input, sync.OnceFunc(func() { close(hungUp) }))
	var fromClient, fromServer sync.WaitGroup
	fromClient.Go(func() {
		defer g.hangUp()
		g.serveClient(told)
	})
	fromServer.Go(func() {
		defer g.hangUp()
		readFrames(output, MaxFrame, g.fromServer)
	})
	fromServer.Go(func() {
		_, _ = io.Copy(config.Err, messages)
		_, _ = io.Copy(io.Discard, messages) // the server must not block if nobody reads them
	})
	go func() {
		<-hungUp
		_ = input.Close()
		g.dismiss(server, exited)
	}()

	status, err = server.Wait()
	close(exited)
	g.hangUp()
	output.finish()
	messages.finish()
	fromServer.Wait()
	how := fmt.Sprintf("exited with status %d", status)
	if err != nil {
		how = "is gone: " + err.Error()
	}
	g.serverEnded(how)
	close(told)
	fromClient.Wait()
	g.steps.stop()
	return status, err
}

// dismiss ends a server whose input is closed, as the specification has a client do it.
func (g *gateway) dismiss(server Process, exited <-chan struct{}) {
	began := time.Now()
	for next := syscall.SIGTERM; ; {
		select {
		case <-exited:
			return
		case <-time.After(grace):
		}
		if !g.pending.awaited() || time.Since(began) > patience {
			server.Signal(next)
			next = syscall.SIGKILL
		}
	}
}

func makePipes() (ours, theirs []*os.File, err error) {
	for stream := range 3 {
		near, far, err := os.Pipe()
		if err != nil {
			return ours, theirs, err
		}
		if stream == 0 {
			near, far = far, near
		}
		ours, theirs = append(ours, near), append(theirs, far)
		// Go makes pipes non-blocking, which few programs expect of their streams.
		if err := syscall.SetNonblock(int(far.Fd()), false); err != nil {
			return ours, theirs, err
		}
	}
	return ours, theirs, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// A pipeEnd reads what a server writes. A child of the server can keep the
// pipe open, so after finish it ends with what the pipe holds.
type pipeEnd struct {
	file    *os.File
	drained int
}

func (p *pipeEnd) finish() { _ = p.file.SetReadDeadline(time.Now()) }

func (p *pipeEnd) Read(buffer []byte) (int, error) {
	const largestPipe = 1 << 20
	n, err := p.file.Read(buffer)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if raw, err := p.file.SyscallConn(); err == nil && p.drained < largestPipe {
		_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
	}
	if n <= 0 {
		return 0, io.EOF
	}
	p.drained += n
	return n, nil
}
