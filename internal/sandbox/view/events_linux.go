package view

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// An eventQueue carries inotify events to the sandbox, over a socket that keeps each read to whole events.
type eventQueue struct {
	socket *os.File
	wake   chan struct{}

	mutex   sync.Mutex
	packets [][]byte // those that the socket has no room for yet
}

func newEventQueue(nonblocking bool) (q *eventQueue, sandboxEnd int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, err
	}
	_ = unix.SetNonblock(pair[1], nonblocking) // it cannot fail on an open descriptor
	return &eventQueue{socket: os.NewFile(uintptr(pair[0]), "events"), wake: make(chan struct{}, 1)}, pair[1], nil
}

// add keeps to the kernel's ways: it drops a repeat of the last event, and ends a full queue with IN_Q_OVERFLOW.
func (q *eventQueue) add(watch int32, mask, cookie uint32, name string) {
	const mostQueued, smallestRead = 16384, unix.SizeofInotifyEvent + unix.NAME_MAX + 1
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if len(q.packets) >= mostQueued {
		watch, mask, cookie, name = -1, unix.IN_Q_OVERFLOW, 0, ""
	}
	length := 0
	if name != "" {
		length = (len(name)/unix.SizeofInotifyEvent + 1) * unix.SizeofInotifyEvent
	}
	packet := make([]byte, unix.SizeofInotifyEvent+length)
	for i, field := range []uint32{uint32(watch), mask, cookie, uint32(length)} {
		binary.NativeEndian.PutUint32(packet[4*i:], field)
	}
	copy(packet[unix.SizeofInotifyEvent:], name)
	switch last := len(q.packets) - 1; {
	case last >= 0 && bytes.Equal(q.packets[last], packet):
	case last >= 0 && cookie != 0 && binary.NativeEndian.Uint32(q.packets[last][8:]) == cookie && len(q.packets[last])+len(packet) <= smallestRead:
		q.packets[last] = append(q.packets[last], packet...) // watchers look for the two halves of a rename in one read
	default:
		q.packets = append(q.packets, packet)
	}
}

// flush sends what there is room for at once, so that an event is there to be read when its call returns.
func (q *eventQueue) flush() {
	raw, err := q.socket.SyscallConn()
	isEmpty := true
	if err == nil {
		_ = raw.Control(func(fd uintptr) { isEmpty = q.send(fd) }) // a closed queue has no reader
	}
	if !isEmpty {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

func (q *eventQueue) send(socket uintptr) (isEmpty bool) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for ; len(q.packets) > 0; q.packets = q.packets[1:] {
		if errors.Is(unix.Send(int(socket), q.packets[0], unix.MSG_NOSIGNAL), unix.EAGAIN) {
			return false
		}
	}
	return true
}

// run sends the rest as the sandbox reads, and returns when that has closed its end.
func (q *eventQueue) run() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		defer q.socket.Close()
		_, _ = io.Copy(io.Discard, q.socket)
	}()
	raw, err := q.socket.SyscallConn()
	for err == nil {
		select {
		case <-closed:
			return
		case <-q.wake:
			_ = raw.Write(q.send) // it fails only once the socket is closed
		}
	}
}
