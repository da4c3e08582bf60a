package ipc

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A kind is one of the three kinds of System V object. Each has keys and ids of its own.
type kind uint8

const (
	memory kind = iota
	semaphores
	messages
)

// The commands of shmctl, semctl and msgctl, besides those that package unix has.
const (
	ipcInfo = 3
	// firstOwnCommand is where the commands of one kind begin. Up to its statByIndex they take an id.
	firstOwnCommand = 11
	// newLayout is IPC_64, which a 32-bit C library adds to each command.
	newLayout = 0x100
)

var kinds = [...]struct {
	name string
	// statByIndex is SHM_STAT or its like. SHM_INFO and SHM_STAT_ANY follow it.
	statByIndex int
}{memory: {"shm", 13}, semaphores: {"sem", 18}, messages: {"msg", 11}}

// permissions is the kernel's ipc64_perm.
type permissions struct {
	key      int32
	uid, gid uint32
	_        [2]uint32 // the creator's
	mode     uint32
	_        [24]byte
}

// status is the kernel's shmid64_ds, semid64_ds or msqid64_ds.
type status struct {
	permissions
	_          [4]uint64
	creator    int32 // of memory
	_          int32
	queueBytes uint64 // of messages
	_          [3]uint64
}

// bytes returns as much of s as the kernel fills in for a kind.
func (s *status) bytes(k kind) []byte {
	size := [...]int{memory: 112, semaphores: 88, messages: 120}[k]
	if k == semaphores && runtime.GOARCH == "amd64" {
		size = 104
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(s)), size)
}

func result(value, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return -1, errno
	}
	return int(value), nil
}

// get is shmget, semget or msgget.
func (k kind) get(key int32, size uint64, flags int) (id int, err error) {
	switch k {
	case memory:
		return result(unix.Syscall(unix.SYS_SHMGET, uintptr(key), uintptr(size), uintptr(flags)))
	case semaphores:
		return result(unix.Syscall(unix.SYS_SEMGET, uintptr(key), uintptr(size), uintptr(flags)))
	default:
		return result(unix.Syscall(unix.SYS_MSGGET, uintptr(key), uintptr(flags), 0))
	}
}

// control is shmctl, semctl or msgctl.
func (k kind) control(id, command int, s *status) (int, error) {
	switch k {
	case memory:
		return result(unix.Syscall(unix.SYS_SHMCTL, uintptr(id), uintptr(command), uintptr(unsafe.Pointer(s))))
	case semaphores:
		return result(unix.Syscall6(unix.SYS_SEMCTL, uintptr(id), 0, uintptr(command), uintptr(unsafe.Pointer(s)), 0, 0))
	default:
		return result(unix.Syscall(unix.SYS_MSGCTL, uintptr(id), uintptr(command), uintptr(unsafe.Pointer(s))))
	}
}

func (k kind) remove(id int) error {
	_, err := k.control(id, unix.IPC_RMID, nil)
	return err
}

// entry names an object in an inventory.
func (k kind) entry(key int32) string { return fmt.Sprintf("%s-%d", kinds[k].name, key) }

func parseEntry(entry string) (k kind, key int32, ok bool) {
	name, digits, _ := strings.Cut(entry, "-")
	number, err := strconv.ParseInt(digits, 10, 32)
	for i := range kinds {
		if kinds[i].name == name {
			return kind(i), int32(number), err == nil && number != unix.IPC_PRIVATE
		}
	}
	return 0, 0, false
}
