package tracer

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The results with which the kernel starts a call again after a stop. With the first, it does so after a handler too, if SA_RESTART says so.
const restartSys, restartNoHandler = -512, -514

// waitState is what is known of a thread's wait for a child.
type waitState struct {
	// asleep says that it may be in one. The end of a wait is seen only for a debugger.
	asleep bool
	// childless holds the arguments of a wait for which the kernel has just found no child, and which is starting again.
	childless *[6]uint64
}

// A waitCall is a wait4 or a waitid.
type waitCall struct {
	thread, group          int // what it waits for, or 0 for any
	options                uint32
	status, siginfo, usage uint64 // where its results go
}

// readWait returns false for a wait by a pidfd, which is left to the kernel.
func readWait(t *thread) (w waitCall, ok bool) {
	args := t.call.args
	kind, id := int(int32(args[0])), int(int32(args[1]))
	w = waitCall{siginfo: args[2], options: uint32(args[3]), usage: args[4]}
	if t.call.number == unix.SYS_WAIT4 {
		w = waitCall{status: args[1], options: uint32(args[2]) | unix.WEXITED, usage: args[3]}
		switch id = kind; {
		case id > 0:
			kind = unix.P_PID
		case id == -1:
			kind = unix.P_ALL
		default:
			kind, id = unix.P_PGID, -id
		}
	}
	switch {
	case kind == unix.P_PID && id > 0:
		w.thread = id
	case kind == unix.P_PGID && id == 0:
		w.group, _ = unix.Getpgid(t.id)
	case kind == unix.P_PGID:
		w.group = id
	case kind != unix.P_ALL:
		return w, false
	}
	return w, true
}

func (w waitCall) covers(thread, group int) bool {
	return (w.thread == 0 || w.thread == thread) && (w.group == 0 || w.group == group)
}

// waitFor answers a debugger's wait with a report, or else lets the kernel look among its real children.
func (tr *Tracer) waitFor(t *thread, childless *[6]uint64) {
	t.wait.asleep = true
	if len(tr.debuggers) == 0 {
		return
	}
	d := tr.debuggers[tr.processOf(t)]
	w, ok := readWait(t)
	if d == nil || !ok {
		return
	}
	if result, found := d.collect(t, w); found {
		t.wait.asleep = false
		t.skip(result)
		return
	}
	if childless != nil && *childless == t.call.args && d.expects(w) {
		// With no descriptor and no timeout this sleeps until a signal, or wake.
		t.substitute(unix.SYS_PPOLL, [6]uint64{}, func(result int64) int64 {
			t.wait.asleep = false
			if result == restartNoHandler {
				return restartSys
			}
			return result
		})
		return
	}
	t.substitute(t.call.number, t.call.args, func(result int64) int64 {
		t.wait.asleep = false
		if result != failure(unix.ECHILD) {
			return result
		}
		switch collected, found := d.collect(t, w); {
		case found:
			return collected
		case !d.expects(w):
			return result
		case w.options&unix.WNOHANG != 0:
			return 0
		}
		args := t.call.args
		t.wait.childless = &args
		t.interrupt() // the kernel restarts a call only on its way through a stop or a signal
		return restartSys
	})
}

// expects reports whether a wait covers a thread that the debugger has attached.
func (d *debugger) expects(w waitCall) bool {
	for t := range d.attached {
		if w.covers(t.id, t.debugged.group) {
			return true
		}
	}
	return false
}

// collect gives a wait the first report that it covers, and returns the call's result.
func (d *debugger) collect(caller *thread, w waitCall) (result int64, found bool) {
	i := slices.IndexFunc(d.reports, func(r report) bool {
		return w.covers(r.thread, r.group) && (w.options&unix.WEXITED != 0 || !r.status.Exited() && !r.status.Signaled())
	})
	if i < 0 {
		return 0, false
	}
	r := d.reports[i]
	if w.options&unix.WNOWAIT == 0 {
		d.reports = slices.Delete(d.reports, i, i+1)
	}
	give := func(address uint64, data []byte) error {
		if address == 0 {
			return nil
		}
		return caller.write(address, data)
	}
	err := errors.Join(give(w.status, binary.NativeEndian.AppendUint32(nil, uint32(r.status))),
		give(w.siginfo, r.siginfo()), give(w.usage, make([]byte, unsafe.Sizeof(unix.Rusage{}))))
	if err != nil || caller.call.number == unix.SYS_WAITID {
		return failure(err), true
	}
	return int64(r.thread), true
}

// siginfo returns the fields that waitid fills in.
func (r report) siginfo() []byte {
	const exited, killed, dumped, trapped = 1, 2, 3, 4 // CLD_*
	code, status := trapped, int(r.status>>8)
	switch {
	case r.status.Exited():
		code = exited
	case r.status.CoreDump():
		code, status = dumped, int(r.status.Signal())
	case r.status.Signaled():
		code, status = killed, int(r.status.Signal())
	}
	var raw []byte
	for _, field := range []int{int(unix.SIGCHLD), 0, code, 0, r.thread, os.Getuid(), status} {
		raw = binary.NativeEndian.AppendUint32(raw, uint32(field))
	}
	return raw
}

// wake makes a debugger's waits start again.
func (tr *Tracer) wake(d *debugger) {
	for _, t := range tr.threads {
		if t.wait.asleep && tr.processOf(t) == d.pid {
			t.wait.asleep = false
			t.interrupt()
		}
	}
}
