package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/sandbox/tracer"
	"github.com/escrow/escrow/internal/text"
)

// A process cannot trace its own threads, and Go gives no pause between a fork and its exec. So a command that is to
// be traced starts as escrow, with no traps. Over a socket it names its thread, and hears whether that has been
// seized. Then it puts up the traps, and becomes the program.

// An Isolation starts commands, and can inspect them.
type Isolation interface {
	Start(Command) (pid int, err error)
	ProcFS() ProcFS
}

// StartTraced starts a command where no seccomp listener can be had. The Reaper traces all of its processes, and
// passes the trapped calls to handle. It does not wait for the Reaper, so Adopt may call it.
func (r *Reaper) StartTraced(isolation Isolation, command Command, handle func(*seccomp.Call)) (pid int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "tracer"), os.NewFile(uintptr(ends[1]), "tracee")
	defer theirs.Close()
	receiver := seccomp.NewReceiver(command.Traps, handle)
	command.Argv = append(slices.Clip(command.Argv), command.Monitor, strconv.Itoa(int(command.Traps)), strconv.Itoa(len(command.Files)))
	command.Files, command.Monitor, command.Traps = append(slices.Clip(command.Files), theirs), TracedName, 0
	if pid, err = isolation.Start(command); err != nil {
		ours.Close()
		return 0, err
	}
	go func() {
		defer ours.Close()
		var thread int32
		if procs := isolation.ProcFS(); binary.Read(ours, binary.NativeEndian, &thread) == nil && procs.Process(int(thread)).PID == pid {
			errno, _ := errors.AsType[unix.Errno](r.seize(procs, int(thread), receiver))
			_ = binary.Write(ours, binary.NativeEndian, int32(errno)) // it fails only if the command has been killed
		}
	}()
	return pid, nil
}

func (r *Reaper) seize(procs ProcFS, thread int, receiver *seccomp.Receiver) error {
	done := make(chan error, 1)
	r.requests <- func() {
		if r.tracer == nil {
			r.tracer = tracer.New(r.requests, procs.Proc, func(thread int) (pid, parent int) {
				process := procs.Process(thread)
				return process.PID, process.Parent
			})
		}
		done <- r.tracer.Seize(thread, receiver)
	}
	return <-done
}

// await runs slow work for the Reaper's thread. Meanwhile that lets the calls go on that have been answered, since
// the keeper counts on a write following soon after its trap.
func (r *Reaper) await(work func()) {
	if r.tracer == nil {
		work()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case request := <-r.requests:
			request()
		case <-done:
			return
		}
	}
}

// EnterTraced replaces this process with a command that StartTraced has started, or returns an exit status. Its arguments
// are the program, the command's own, the monitor's name, the traps and the socket's descriptor.
func EnterTraced(args []string) int {
	const failed, cannotExecute, notFound = 125, 126, 127
	if len(args) < 5 {
		fmt.Fprintf(os.Stderr, "escrow: %s is started by `escrow run` only\n", TracedName)
		return failed
	}
	argv, own := args[1:len(args)-3], args[len(args)-3:]
	runtime.LockOSThread()
	traps, err := strconv.Atoi(own[1])
	if err == nil {
		err = awaitTracer(own[2])
	}
	if err == nil {
		err = seccomp.InstallTraced(seccomp.Traps(traps))
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "escrow: another program holds the seccomp listener, and the command cannot be traced instead: %v\n"+
			"hint: `escrow doctor` looks for the cause; `--isolation landlock` needs neither\n", err)
		return failed
	}
	failure := &ExecError{text.Escape(argv[0]), ExecInPlace(argv, own[0])}
	fmt.Fprintln(os.Stderr, "escrow:", failure)
	if failure.NotFound() {
		return notFound
	}
	fmt.Fprintf(os.Stderr, "hint: check its mode, and what `escrow explain %s` says\n", text.Escape(text.ShellJoin(argv[0])))
	return cannotExecute
}

// awaitTracer returns once the keeper traces the calling thread.
func awaitTracer(descriptor string) error {
	fd, err := strconv.Atoi(descriptor)
	if err != nil {
		return err
	}
	keeper := os.NewFile(uintptr(fd), "keeper")
	defer keeper.Close()
	if err := binary.Write(keeper, binary.NativeEndian, int32(unix.Gettid())); err != nil {
		return err
	}
	var errno int32
	if err := binary.Read(keeper, binary.NativeEndian, &errno); err != nil || errno == 0 {
		return err
	}
	return os.NewSyscallError("ptrace", unix.Errno(errno))
}
