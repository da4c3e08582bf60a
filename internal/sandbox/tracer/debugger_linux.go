package tracer

import (
	"slices"

	"golang.org/x/sys/unix"
)

// A debugger is a process in the sandbox that believes itself a tracer.
type debugger struct {
	pid      int
	attached map[*thread]bool
	reports  []report // what its waits have yet to return
}

// A report is a stop or the end of a thread.
type report struct {
	thread, group int
	status        unix.WaitStatus
}

// An attachment is what the kernel would keep about a thread that a debugger traces.
type attachment struct {
	*debugger
	seized   bool // by PTRACE_SEIZE, which has other stops than PTRACE_ATTACH and PTRACE_TRACEME have
	options  int
	ownChild bool // the debugger is its parent
	group    int  // its process group, when it last stopped

	stop        unix.WaitStatus // the one that it is in for the debugger, or 0
	resumeBy    int             // the request that last ended such a stop
	newborn     bool            // its first stop is to come
	interrupted bool            // the debugger wants a stop
	sawJobStop  bool
}

// wants reports whether the debugger has asked for an event.
func (a *attachment) wants(event int) bool { return a.options&(1<<event) != 0 }

func (tr *Tracer) debuggerOf(pid int) *debugger {
	if tr.debuggers[pid] == nil {
		tr.debuggers[pid] = &debugger{pid: pid, attached: map[*thread]bool{}}
	}
	return tr.debuggers[pid]
}

func (tr *Tracer) isChildOf(d *debugger, t *thread) bool {
	pid, parent := tr.identify(t.id)
	return pid == t.id && parent == d.pid
}

func (tr *Tracer) attach(d *debugger, t *thread, seized bool, options int) *attachment {
	t.debugged = &attachment{debugger: d, seized: seized, options: options, ownChild: tr.isChildOf(d, t), resumeBy: unix.PTRACE_CONT}
	t.debugged.group, _ = unix.Getpgid(t.id)
	d.attached[t] = true
	if t.listening { // a debugger is told that it has found the thread stopped
		t.interrupt()
	}
	return t.debugged
}

func (tr *Tracer) forgetAttachment(t *thread) {
	if a := t.debugged; a != nil {
		t.debugged = nil
		delete(a.attached, t)
		a.dropReports(t)
		tr.wake(a.debugger)
	}
}

func (d *debugger) dropReports(t *thread) {
	d.reports = slices.DeleteFunc(d.reports, func(r report) bool { return r.thread == t.id })
}

// detach lets a thread go on without its debugger.
func (tr *Tracer) detach(t *thread, signal unix.Signal) {
	a := t.debugged
	tr.forgetAttachment(t)
	if a.stop == 0 {
		return
	}
	if a.sawJobStop { // its next stop says whether it is still to be stopped
		t.interrupt()
	}
	t.resume(signal)
}

// dismiss lets go of the threads of a debugger that has ended.
func (tr *Tracer) dismiss(d *debugger) {
	delete(tr.debuggers, d.pid)
	for t := range d.attached {
		a, signal := t.debugged, unix.Signal(0)
		if a.options&unix.PTRACE_O_EXITKILL != 0 {
			tr.signal(t, unix.SIGKILL)
		}
		unheard := slices.ContainsFunc(d.reports, func(r report) bool { return r.thread == t.id })
		if unheard && eventOf(a.stop) == 0 && signalOf(a.stop) != syscallStop {
			signal = signalOf(a.stop)
		}
		tr.detach(t, signal)
	}
}

// signal cannot reach a stranger, since the ID of a tracee is not given away before the Tracer has heard of its end.
func (tr *Tracer) signal(t *thread, signal unix.Signal) {
	_ = unix.Tgkill(tr.processOf(t), t.id, signal)
}

// offer leaves a thread stopped for its debugger, if the kernel would have, and reports whether it did.
func (tr *Tracer) offer(t *thread, status unix.WaitStatus) bool {
	a, shown := t.debugged, status
	switch event, signal := eventOf(status), signalOf(status); {
	case event == unix.PTRACE_EVENT_STOP:
		byJobControl := signal != unix.SIGTRAP
		a.sawJobStop = a.sawJobStop || byJobControl
		switch {
		case !byJobControl && !a.newborn && !a.interrupted && a.resumeBy != unix.PTRACE_LISTEN:
			return false
		case a.seized:
		case a.newborn:
			shown = stopStatus(unix.SIGSTOP)
		default:
			shown = stopStatus(signal)
		}
	case event != 0 && !a.wants(event):
		if event == unix.PTRACE_EVENT_EXEC && !a.seized {
			tr.signal(t, unix.SIGTRAP)
		}
		return false
	case signal == syscallStop && a.resumeBy != unix.PTRACE_SYSCALL:
		return false
	case signal == syscallStop && a.options&unix.PTRACE_O_TRACESYSGOOD == 0:
		shown = stopStatus(unix.SIGTRAP)
	}
	a.stop, a.newborn, a.interrupted, a.resumeBy = status, false, false, unix.PTRACE_CONT
	a.group, _ = unix.Getpgid(t.id)
	tr.report(a.debugger, report{t.id, a.group, shown})
	return true
}

func (tr *Tracer) report(d *debugger, r report) {
	d.reports = append(d.reports, r)
	if tr.threads[d.pid] != nil {
		_ = unix.Kill(d.pid, unix.SIGCHLD)
	}
	tr.wake(d)
}
