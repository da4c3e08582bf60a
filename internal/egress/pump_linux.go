package egress

import (
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Pipes count against a quota that the user's other programs share
	// (64 MiB by default), so there are few, held only while data is in them.
	maxPipes = 16
	pipeSize = 1 << 20
	// bufferSize serves when every pipe is held up by a slow peer.
	bufferSize = 16 << 10
)

// pumps moves bytes between sockets. An idle connection holds neither a pipe
// nor a buffer, which io.Copy cannot offer.
type pumps struct {
	buffers sync.Pool

	mu     sync.Mutex
	idle   []*pipe
	open   int
	closed bool
}

type pipe struct{ read, write int }

func (p *pumps) takePipe() *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		taken := p.idle[last]
		p.idle = p.idle[:last]
		return taken
	}
	var ends [2]int
	if p.open == maxPipes || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize) // a small pipe is only slower
	p.open++
	return &pipe{ends[0], ends[1]}
}

// returnPipe never keeps a pipe that still holds one connection's bytes.
func (p *pumps) returnPipe(used *pipe, empty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if empty && !p.closed {
		p.idle = append(p.idle, used)
		return
	}
	unix.Close(used.read)
	unix.Close(used.write)
	p.open--
}

func (p *pumps) close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, unused := range idle {
		p.returnPipe(unused, false)
	}
}

// load is bytes on their way, in a pipe or else in a buffer.
type load struct {
	pipe       *pipe
	buffer     *[bufferSize]byte
	size, sent int
}

func (p *pumps) fill(fd int) (l load, err error) {
	if l.pipe = p.takePipe(); l.pipe != nil {
		size, err := unix.Splice(fd, nil, l.pipe.write, nil, pipeSize, unix.SPLICE_F_NONBLOCK)
		l.size = max(int(size), 0)
		if size > 0 || err != nil && !errors.Is(err, unix.EAGAIN) {
			return l, err
		}
		// Splice also stops at urgent data, which only a read steps over.
		p.release(l)
		l.pipe = nil
	}
	if l.buffer, _ = p.buffers.Get().(*[bufferSize]byte); l.buffer == nil {
		l.buffer = new([bufferSize]byte)
	}
	size, err := unix.Read(fd, l.buffer[:])
	if l.size = max(size, 0); err == nil && size == 0 {
		err = io.EOF
	}
	return l, err
}

func (l *load) drain(fd int) error {
	for l.sent < l.size {
		var sent int
		var err error
		if l.pipe != nil {
			var spliced int64
			spliced, err = unix.Splice(l.pipe.read, nil, fd, nil, l.size-l.sent, unix.SPLICE_F_NONBLOCK)
			sent = int(spliced)
		} else {
			sent, err = unix.Write(fd, l.buffer[l.sent:l.size])
		}
		if err != nil {
			return err
		}
		l.sent += sent
	}
	return nil
}

func (p *pumps) release(l load) {
	if l.pipe != nil {
		p.returnPipe(l.pipe, l.sent == l.size)
	} else {
		p.buffers.Put(l.buffer)
	}
}

// pump copies until src ends, which is not an error.
func (p *pumps) pump(dst, src syscall.Conn) error {
	from, err := src.SyscallConn()
	if err != nil {
		return err
	}
	to, err := dst.SyscallConn()
	if err != nil {
		return err
	}
	var l load
	var result error
	fill := func(fd uintptr) bool {
		if l, result = p.fill(int(fd)); result != nil {
			p.release(l)
		}
		return !errors.Is(result, unix.EAGAIN)
	}
	drain := func(fd uintptr) bool {
		result = l.drain(int(fd))
		return !errors.Is(result, unix.EAGAIN)
	}
	for {
		if err := from.Read(fill); err != nil {
			return err
		}
		if errors.Is(result, io.EOF) {
			return nil
		} else if result != nil {
			return result
		}
		err := to.Write(drain)
		p.release(l)
		if err != nil {
			return err
		} else if result != nil {
			return writeError{result}
		}
	}
}

// awaitSent gives the kernel until the deadline to deliver what was written,
// which a reset would throw away.
func awaitSent(conn socket, deadline time.Time) {
	for time.Now().Before(deadline) {
		unsent := 0
		err := control(conn, func(fd int) (err error) {
			if _, err = unix.Getpeername(fd); err == nil {
				unsent, err = unix.IoctlGetInt(fd, unix.SIOCOUTQNSD)
			}
			return err
		})
		if err != nil || unsent == 0 {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
