package tracer

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// syscallInfo is the kernel's ptrace_syscall_info. On the way out of a call, number holds the result.
type syscallInfo struct {
	_      uint32
	arch   uint32
	_      uint64
	stack  uint64
	number int64
	args   [6]uint64
	mark   uint32
}

func (info *syscallInfo) read(id int) error {
	_, err := ptraceAt(unix.PTRACE_GET_SYSCALL_INFO, id, unsafe.Sizeof(*info), unsafe.Pointer(info))
	return err
}

// failure returns an error as the result of a call, and 0 for none.
func failure(err error) int64 {
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil && !known {
		errno = unix.EIO
	}
	return -int64(errno)
}

// skip gives the call that a filter has stopped a result, without running it.
func (t *thread) skip(result int64) {
	t.atExit = nil
	setCall(t.id, t.call.arch, -1, t.call.args)
	setResult(t.id, result)
}

// substitute runs another call in place of the one that a filter has stopped. finish turns its result into the caller's.
func (t *thread) substitute(number int64, args [6]uint64, finish func(result int64) int64) {
	setCall(t.id, t.call.arch, number, args)
	t.atExit = func() {
		var exit syscallInfo
		if exit.read(t.id) == nil {
			setCall(t.id, t.call.arch, t.call.number, t.call.args)
			setResult(t.id, finish(exit.number))
		}
	}
}

// readAnswer returns the contents of an answer's file, which it closes, or the answer's refusal.
func readAnswer(answer seccomp.Answer) (contents []byte, err error) {
	if answer.File != nil {
		file := os.NewFile(uintptr(*answer.File), "answer")
		defer file.Close()
		contents, err = io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	}
	if answer.Refusal != 0 {
		return nil, answer.Refusal
	}
	return contents, err
}

// openContents makes an open give a file in memory. A tracer cannot pass a descriptor, so the thread creates the file.
func (tr *Tracer) openContents(t *thread, contents []byte, closeOnExec bool) {
	number, flags := int64(unix.SYS_MEMFD_CREATE), uint64(0)
	if t.call.arch != seccomp.NativeArch() {
		number = memfdCreate32
	}
	if closeOnExec {
		flags = unix.MFD_CLOEXEC
	}
	name, restore, err := t.lend([]byte("stand-in\x00"))
	if err != nil {
		t.skip(failure(err))
		return
	}
	t.substitute(number, [6]uint64{name, flags}, func(fd int64) int64 {
		restore()
		if fd < 0 {
			return fd
		}
		if err := tr.fill(t, int(fd), contents); err != nil {
			return failure(err)
		}
		return fd
	})
}

// fill writes to the file in memory that a thread has just made.
func (tr *Tracer) fill(t *thread, fd int, contents []byte) error {
	pinned, err := unix.Openat(tr.proc, fmt.Sprintf("%d/fd/%d", t.id, fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pinned)
	// Another thread may have put any file at that number, and this process can write to more of them than it can.
	own, err := unix.MemfdCreate("device", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(own)
	var found, wanted unix.Stat_t
	if unix.Fstat(pinned, &found) != nil || unix.Fstat(own, &wanted) != nil || found.Dev != wanted.Dev || found.Size != 0 {
		return unix.EBADF
	}
	return os.WriteFile(fmt.Sprintf("/proc/self/fd/%d", pinned), contents, 0)
}

// lend puts data below a stopped thread's stack, and returns where, and a function that puts back what was there.
func (t *thread) lend(data []byte) (address uint64, restore func(), err error) {
	const redZone = 128
	address = (t.call.stack - redZone - uint64(len(data))) &^ 15
	saved := make([]byte, len(data))
	if err = t.read(address, saved); err == nil {
		err = t.write(address, data)
	}
	return address, func() { _ = t.write(address, saved) }, err
}

func (t *thread) read(address uint64, into []byte) error {
	return t.transfer(unix.ProcessVMReadv, address, into)
}

func (t *thread) write(address uint64, data []byte) error {
	return t.transfer(unix.ProcessVMWritev, address, data)
}

func (t *thread) transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), address uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	if n, err := call(t.id, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0); err != nil || n < len(data) {
		return unix.EFAULT
	}
	return nil
}
