package seccomp

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// InstallGuarded is Install with g before the filter. If g is Supervised,
// supervise is given each Request after the traps' handler, and must answer it.
func InstallGuarded(traps Traps, g Guard, supervise func(*Request)) (*Listener, error) {
	program, err := compileGuarded(runtime.GOARCH, traps, g)
	if err != nil {
		return nil, err
	}
	listener, err := install(program, traps, g.Supervised || traps != 0)
	if listener != nil && g.Supervised {
		listener.guard, listener.supervise = g, supervise
	}
	return listener, err
}

// delegate reports whether the call was the supervisor's to answer.
func (l *Listener) delegate(call *Call) bool {
	for i := 0; l.supervise != nil && i < len(guards); i++ {
		if r := &guards[i]; int32(r.numbers[call.convention]) == call.raw.number && r.duty != noDuty && l.guard.applies(r, call.convention) {
			l.supervise(&Request{Reply{l.fd, call.raw.id}, r.duty, call.PID, call, r})
			return true
		}
	}
	return false
}

// A Request is a call that waits for a supervisor. What its methods read is a
// copy, good until the supervisor's function returns.
type Request struct {
	Reply
	Duty Duty
	PID  int // of the calling thread

	call *Call
	rule *guarded
}

// Valid reports whether the thread is still waiting, and so whether what was found by its PID is its own.
func (r *Request) Valid() bool { return r.call.Valid() }

// Int returns an argument of C's type int.
func (r *Request) Int(i int) int { return int(int32(r.call.arg(i))) }

// Bytes returns size bytes from where an argument points.
func (r *Request) Bytes(i, size int) ([]byte, error) {
	data := make([]byte, size)
	return data, fault(r.call.memory.read(r.call.arg(i), data))
}

// Text returns the string that an argument points to.
func (r *Request) Text(i int) (string, error) {
	text, whole, err := r.call.memory.text(r.call.arg(i), unix.PathMax)
	if err == nil && !whole {
		return "", unix.ENAMETOOLONG
	}
	return text, fault(err)
}

// fault is what the caller hears of memory that could not be read.
func fault(err error) error {
	if err == nil || errors.Is(err, unix.EPERM) { // it is not dumpable
		return err
	}
	return unix.EFAULT
}

// File returns the file that the call acts on, and the index of the first argument after it.
func (r *Request) File() (file Path, next int, err error) {
	flags := 0
	switch r.rule.layout {
	case byFD:
		if file.DirFD = r.Int(0); file.DirFD < 0 {
			err = unix.EBADF
		}
		return file, 1, err
	case byPath, byLink:
		file, next = Path{DirFD: unix.AT_FDCWD, NoFollow: r.rule.layout == byLink}, 1
	case byAtFlags3:
		flags = r.Int(3)
	case byAtFlags4:
		flags = r.Int(4)
	default:
	}
	if next == 0 {
		file, next = Path{DirFD: r.Int(0), NoFollow: flags&unix.AT_SYMLINK_NOFOLLOW != 0}, 2
	}
	switch {
	case flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0:
		err = unix.EINVAL
	case r.Duty == SetTimes && file.DirFD != unix.AT_FDCWD && r.call.arg(1) == 0:
	default:
		if file.Name, err = r.Text(next - 1); err == nil && file.Name == "" && flags&unix.AT_EMPTY_PATH == 0 {
			err = unix.ENOENT
		}
	}
	return file, next, err
}

// Length returns an argument of C's type long.
func (r *Request) Length(i int) int64 {
	if conventions[r.call.convention].pointerSize == 4 {
		return int64(r.Int(i))
	}
	return int64(r.call.arg(i))
}

// Times returns the access and modification times that an argument points to, or nil for now.
func (r *Request) Times(i int) ([]unix.Timespec, error) {
	address, size := r.call.arg(i), conventions[r.call.convention].pointerSize
	if address == 0 {
		return nil, nil
	}
	if r.rule.unit == nanoseconds64 {
		size = 8
	}
	var failure error
	next := func() int64 {
		word, err := r.call.memory.word(address, size)
		if address, failure = address+uint64(size), errors.Join(failure, err); size == 4 {
			return int64(int32(word))
		}
		return int64(word)
	}
	times := make([]unix.Timespec, 2)
	for i := range times {
		switch times[i].Sec = next(); r.rule.unit {
		case seconds:
		case microseconds:
			times[i].Nsec = min(max(next(), -1), 1e6) * 1000
		case nanoseconds64:
			times[i].Nsec = int64(int32(next())) // the rest is padding
		default:
			times[i].Nsec = next()
		}
	}
	return times, fault(failure)
}

// Process returns the number of the process or thread that the call acts on, or the negated one of a group.
func (r *Request) Process() int {
	switch r.rule.layout {
	case byKindAndID:
		return r.Int(1)
	case byOwner:
		return r.Int(2)
	default:
		return r.Int(0)
	}
}

// A Reply answers one Request. A caller that has gone meanwhile needs no answer.
type Reply struct {
	listener int
	id       uint64
}

// Continue lets the kernel carry the call out. Only its registers are as they were checked.
func (r Reply) Continue() { r.send(response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) }

// Return ends the call with err's number, or with 0.
func (r Reply) Return(err error) {
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil && !known {
		errno = unix.EIO
	}
	r.send(response{errno: -int32(errno)})
}

// ReturnFile ends the call with a new descriptor for the supervisor's fd.
func (r Reply) ReturnFile(fd int, closeOnExec bool) {
	add := struct {
		id                          uint64
		flags, source, target, mode uint32
	}{id: r.id, source: uint32(fd)}
	if closeOnExec {
		add.mode = unix.O_CLOEXEC
	}
	for {
		switch added, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(r.listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&add))); errno {
		case unix.EINTR:
			continue
		case 0:
			r.send(response{value: int64(added)})
		default:
			r.Return(errno)
		}
		return
	}
}

// Later ends the call with what work returns, without holding up other calls.
func (r Reply) Later(work func() error) {
	own, err := unix.FcntlInt(uintptr(r.listener), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		r.Return(work())
		return
	}
	go func() {
		defer unix.Close(own)
		Reply{own, r.id}.Return(work())
	}()
}

func (r Reply) send(reply response) {
	reply.id = r.id
	_ = ioctl(r.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
}
