package tracer

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

// memfdCreate32 is the number of memfd_create on arm.
const memfdCreate32 = 385

// setRegisters sets a stopped thread's first registers. It fails only for a thread that has been killed.
func setRegisters(id int, values ...uint64) {
	var all [unsafe.Sizeof(unix.PtraceRegsArm64{})]byte
	vector := unix.Iovec{Base: &all[0], Len: uint64(len(all))}
	if _, err := ptraceAt(unix.PTRACE_GETREGSET, id, unix.NT_PRSTATUS, unsafe.Pointer(&vector)); err != nil {
		return
	}
	for i, value := range values {
		if vector.Len == uint64(len(all)) {
			binary.LittleEndian.PutUint64(all[8*i:], value)
		} else { // a 32-bit thread
			binary.LittleEndian.PutUint32(all[4*i:], uint32(value))
		}
	}
	_, _ = ptraceAt(unix.PTRACE_SETREGSET, id, unix.NT_PRSTATUS, unsafe.Pointer(&vector))
}

func setCall(id int, _ uint32, number int64, args [6]uint64) {
	const systemCall = 0x404 // NT_ARM_SYSTEM_CALL
	setRegisters(id, args[:]...)
	raw := binary.LittleEndian.AppendUint32(nil, uint32(number))
	vector := unix.Iovec{Base: &raw[0], Len: uint64(len(raw))}
	_, _ = ptraceAt(unix.PTRACE_SETREGSET, id, systemCall, unsafe.Pointer(&vector))
}

func setResult(id int, result int64) { setRegisters(id, uint64(result)) }
