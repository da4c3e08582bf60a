package tracer

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// memfdCreate32 is the number of memfd_create on i386.
const memfdCreate32 = 356

// editRegisters changes a stopped thread's registers. These two requests give them as on amd64, whatever the thread runs.
// They fail only for a thread that has been killed.
func editRegisters(id int, edit func(*unix.PtraceRegs)) {
	var r unix.PtraceRegs
	if _, err := ptraceAt(unix.PTRACE_GETREGS, id, 0, unsafe.Pointer(&r)); err == nil {
		edit(&r)
		_, _ = ptraceAt(unix.PTRACE_SETREGS, id, 0, unsafe.Pointer(&r))
	}
}

func setCall(id int, arch uint32, number int64, args [6]uint64) {
	editRegisters(id, func(r *unix.PtraceRegs) {
		places := [6]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}
		if arch == unix.AUDIT_ARCH_I386 {
			places = [6]*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp}
		}
		for i, place := range places {
			*place = args[i]
		}
		r.Orig_rax = uint64(number)
	})
}

func setResult(id int, result int64) {
	editRegisters(id, func(r *unix.PtraceRegs) { r.Rax = uint64(result) })
}
