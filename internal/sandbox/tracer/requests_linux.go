package tracer

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// debuggerOptions are the ptrace options that need no privilege.
const debuggerOptions = 0xff | unix.PTRACE_O_EXITKILL

// Requests that only amd64 has. Elsewhere the kernel refuses them.
const getRegs, setRegs, getFPRegs, setFPRegs, getThreadArea = 12, 13, 14, 15, 25

// ptraceFor answers a ptrace call.
func (tr *Tracer) ptraceFor(caller *thread) {
	request, address, data := int(caller.call.args[0]), caller.call.args[2], caller.call.args[3]
	switch t := tr.threads[int(int32(caller.call.args[1]))]; {
	case request == unix.PTRACE_TRACEME:
		caller.skip(failure(tr.traceMe(caller)))
	case request == unix.PTRACE_ATTACH || request == unix.PTRACE_SEIZE:
		// The kernel refuses any other thread, such as the keeper's, or takes it if it belongs to a run that has a listener.
		if t != nil {
			tr.attachFor(caller, t, request == unix.PTRACE_SEIZE, address, data)
		}
	case t == nil:
	case t.debugged == nil || t.debugged.pid != tr.processOf(caller):
		caller.skip(failure(unix.ESRCH))
	default:
		result, err := tr.perform(caller, t, request, address, data)
		caller.skip(int64(result) + failure(err))
	}
}

func (tr *Tracer) traceMe(caller *thread) error {
	_, parent := tr.identify(caller.id)
	if caller.debugged != nil || tr.threads[parent] == nil {
		return unix.EPERM
	}
	tr.attach(tr.debuggerOf(parent), caller, false, 0)
	return nil
}

// attachFor has the caller try to read the thread's memory, for which the kernel, Yama and Landlock ask what they do for ptrace.
func (tr *Tracer) attachFor(caller, t *thread, seize bool, address, options uint64) {
	if !seize {
		options = 0
	} else if address != 0 || options&^debuggerOptions != 0 {
		caller.skip(failure(unix.EIO))
		return
	}
	// One byte is read, over the first of two vectors. Only success counts: another thread can change the vectors, and so cause any error.
	const vectorSize = 16
	local, restore, err := caller.lend(make([]byte, 2*vectorSize))
	if err != nil {
		caller.skip(failure(err))
		return
	}
	vectors, _ := binary.Append(nil, binary.NativeEndian, [...]uint64{local, 1, tr.stackOf(t), 1})
	_ = caller.write(local, vectors) // or else the read gives nothing
	caller.substitute(unix.SYS_PROCESS_VM_READV, [6]uint64{uint64(t.id), local, 1, local + vectorSize, 1, 0}, func(result int64) int64 {
		restore()
		switch {
		case t.gone.Load():
			return failure(unix.ESRCH)
		case result <= 0 || t.debugged != nil || tr.processOf(t) == tr.processOf(caller):
			return failure(unix.EPERM)
		}
		tr.attach(tr.debuggerOf(tr.processOf(caller)), t, seize, int(options))
		if !seize {
			tr.signal(t, unix.SIGSTOP)
		}
		return 0
	})
}

// stackOf returns an address in the first stack of a thread's process, or 0.
func (tr *Tracer) stackOf(t *thread) uint64 {
	const startStack = 25 // counted from the field after the name
	fd, err := unix.Openat(tr.proc, strconv.Itoa(t.id)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	stat := make([]byte, 2048)
	size, _ := unix.Read(fd, stat)
	stat = stat[:max(size, 0)]
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startStack {
		return 0
	}
	address, _ := strconv.ParseUint(string(fields[startStack]), 10, 64)
	return address
}

// perform carries out a debugger's request about a thread that it has attached.
func (tr *Tracer) perform(caller, t *thread, request int, address, data uint64) (result int, err error) {
	const lastSignal = 64
	switch a := t.debugged; {
	case request == unix.PTRACE_KILL:
		tr.signal(t, unix.SIGKILL)
	case request == unix.PTRACE_INTERRUPT && a.seized:
		a.interrupted = true
		t.interrupt()
	case a.stop == 0:
		return 0, unix.ESRCH
	case request == unix.PTRACE_SETOPTIONS && data&^debuggerOptions != 0:
		return 0, unix.EINVAL
	case request == unix.PTRACE_SETOPTIONS:
		a.options = int(data)
	case request == unix.PTRACE_LISTEN && a.seized && eventOf(a.stop) == unix.PTRACE_EVENT_STOP:
		a.stop, a.resumeBy = 0, request
		a.dropReports(t)
		t.listen()
	case request == unix.PTRACE_DETACH && data <= lastSignal:
		tr.detach(t, unix.Signal(data))
	case (request == unix.PTRACE_CONT || request == unix.PTRACE_SYSCALL || request == unix.PTRACE_SINGLESTEP) && data <= lastSignal:
		a.stop, a.resumeBy = 0, request
		a.dropReports(t)
		t.resume(unix.Signal(data))
	case request == unix.PTRACE_GETSIGINFO && !a.seized && eventOf(a.stop) == unix.PTRACE_EVENT_STOP && signalOf(a.stop) != unix.SIGTRAP:
		return 0, unix.EINVAL // this is how such a debugger knows a stop by job control
	default:
		return inspect(caller, t, request, address, data)
	}
	return 0, nil
}

// inspect makes a request that reads or changes a stopped thread, and moves its data from or to the debugger's memory.
// No address of the debugger's is ever used as one of this process.
func inspect(caller, t *thread, request int, address, data uint64) (result int, err error) {
	const word, fpRegs, siginfo, threadArea = 8, 512, 128, 16
	var buffer [1024]byte
	var in, out uint64
	switch request {
	case unix.PTRACE_POKETEXT, unix.PTRACE_POKEDATA, unix.PTRACE_POKEUSR:
		return 0, ptrace(request, t.id, uintptr(address), uintptr(data))
	case unix.PTRACE_GETREGSET, unix.PTRACE_SETREGSET:
		return 0, inspectRegisterSet(caller, t, request, address, data)
	case unix.PTRACE_PEEKTEXT, unix.PTRACE_PEEKDATA, unix.PTRACE_PEEKUSR, unix.PTRACE_GETEVENTMSG, unix.PTRACE_GETSIGMASK:
		out = word
	case unix.PTRACE_SETSIGMASK:
		in = word
	case getRegs:
		out = uint64(unsafe.Sizeof(unix.PtraceRegs{}))
	case setRegs:
		in = uint64(unsafe.Sizeof(unix.PtraceRegs{}))
	case getFPRegs:
		out = fpRegs
	case setFPRegs:
		in = fpRegs
	case getThreadArea:
		out = threadArea
	case unix.PTRACE_GETSIGINFO:
		out = siginfo
	case unix.PTRACE_SETSIGINFO:
		in = siginfo
	case unix.PTRACE_GET_SYSCALL_INFO:
		address = min(address, uint64(len(buffer)))
	default:
		return 0, unix.EIO
	}
	if err := caller.read(data, buffer[:in]); err != nil {
		return 0, err
	}
	if result, err = ptraceAt(request, t.id, uintptr(address), unsafe.Pointer(&buffer)); err != nil {
		return 0, err
	}
	if request == unix.PTRACE_GET_SYSCALL_INFO {
		out = min(address, uint64(result))
	}
	if err := caller.write(data, buffer[:out]); err != nil {
		return 0, err
	}
	return result, nil
}

func inspectRegisterSet(caller, t *thread, request int, set, vectorAt uint64) error {
	const largest = 1 << 17
	var theirs [16]byte
	if err := caller.read(vectorAt, theirs[:]); err != nil {
		return err
	}
	base, size := binary.NativeEndian.Uint64(theirs[:]), min(binary.NativeEndian.Uint64(theirs[8:]), largest)
	buffer := make([]byte, size)
	if request == unix.PTRACE_SETREGSET {
		if err := caller.read(base, buffer); err != nil {
			return err
		}
	}
	vector := unix.Iovec{Base: unsafe.SliceData(buffer), Len: size}
	if _, err := ptraceAt(request, t.id, uintptr(set), unsafe.Pointer(&vector)); err != nil {
		return err
	}
	if request == unix.PTRACE_GETREGSET {
		if err := caller.write(base, buffer[:vector.Len]); err != nil {
			return err
		}
	}
	return caller.write(vectorAt+8, binary.NativeEndian.AppendUint64(nil, vector.Len))
}
