package gateway

import (
	"errors"
	"fmt"
	"io"
	"os"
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

// exitGrace is how long a server gets to exit after its input is closed, and again after SIGTERM.
const exitGrace = 2 * time.Second

// Run starts a server on three streams of its own, and relays until it has
// exited. It returns the server's exit status.
//
// If config.Out is the standard output, the caller must be catching SIGPIPE.
func Run(config Config, start func(streams []*os.File) (Process, error)) (status int, err error) {
	ours, theirs, err := makePipes()
	defer closeAll(ours)
	var server Process
	if err == nil {
		server, err = start(theirs)
	}
	closeAll(theirs)
	if err != nil {
		return 0, err
	}

	input, output, stderr := ours[0], &outputPipe{file: ours[1]}, &outputPipe{file: ours[2]}
	hungUp := make(chan struct{})   // closed when either peer is done
	exited := make(chan struct{})   // closed when the server has exited
	answered := make(chan struct{}) // closed when its open requests have been answered
	g := newGateway(config, input, sync.OnceFunc(func() { close(hungUp) }))
	var fromClient, fromServer sync.WaitGroup
	fromClient.Go(func() {
		defer g.hangUp()
		g.serveClient(answered)
	})
	fromServer.Go(func() {
		defer g.hangUp()
		readFrames(output, MaxFrame, g.fromServer)
	})
	fromServer.Go(func() {
		_, _ = io.Copy(config.Err, stderr)
		_, _ = io.Copy(io.Discard, stderr) // the server must not block if nobody reads them
	})
	go func() {
		<-hungUp
		_ = input.Close()
		g.shutDown(server, exited)
	}()

	status, err = server.Wait()
	close(exited)
	g.hangUp()
	output.finish()
	stderr.finish()
	fromServer.Wait()
	how := fmt.Sprintf("exited with status %d", status)
	if err != nil {
		how = "is gone: " + err.Error()
	}
	g.serverEnded(how)
	close(answered)
	fromClient.Wait()
	g.steps.stop()
	return status, err
}

// shutDown ends a server whose input is closed, with SIGTERM and then SIGKILL, as the
// MCP specification asks of a client. A server that still owes an answer gets longer.
func (g *gateway) shutDown(server Process, exited <-chan struct{}) {
	began := time.Now()
	for next := syscall.SIGTERM; ; {
		select {
		case <-exited:
			return
		case <-time.After(exitGrace):
		}
		if !g.pending.anyAwaited() || time.Since(began) > replyTimeout {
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

// An outputPipe reads what a server writes. A child of the server can keep the pipe
// open, so after finish, Read returns what the pipe already holds and then io.EOF.
type outputPipe struct {
	file    *os.File
	drained int
}

func (p *outputPipe) finish() { _ = p.file.SetReadDeadline(time.Now()) }

func (p *outputPipe) Read(buffer []byte) (int, error) {
	const maxPipeSize = 1 << 20
	n, err := p.file.Read(buffer)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if raw, err := p.file.SyscallConn(); err == nil && p.drained < maxPipeSize {
		_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
	}
	if n <= 0 {
		return 0, io.EOF
	}
	p.drained += n
	return n, nil
}
