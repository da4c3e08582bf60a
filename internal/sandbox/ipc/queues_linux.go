package ipc

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// queuePrefix starts the kernel's name of a POSIX queue, which is also its entry in an inventory.
const queuePrefix = "escrow-"

// queues are the sandbox's POSIX message queues. It gets descriptors for them, so only the names need care.
type queues struct {
	inventory *inventory
	salt      func() string
}

// queueAttributes is the kernel's mq_attr.
type queueAttributes [8]int64

// kernelName checks the name in a call's first argument as the kernel would, and returns the sandbox's own for it.
func (q queues) kernelName(r *seccomp.Request) (string, error) {
	switch name, err := r.CString(0); {
	case err != nil:
		return "", err
	case name == "":
		return "", unix.ENOENT
	case name == "." || name == ".." || strings.Contains(name, "/"):
		return "", unix.EACCES
	case len(name) > unix.NAME_MAX:
		return "", unix.ENAMETOOLONG
	default:
		sum := sha256.Sum256([]byte(q.salt() + name))
		return queuePrefix + hex.EncodeToString(sum[:16]), nil
	}
}

// open is mq_open.
func (q queues) open(r *seccomp.Request) {
	name, err := q.kernelName(r)
	flags := r.Int(1)
	var attributes *queueAttributes
	if err == nil && flags&unix.O_CREAT != 0 {
		if attributes, err = readAttributes(r); err == nil {
			err = q.inventory.add(name)
		}
	}
	if err != nil {
		r.Return(err)
		return
	}
	fd, err := openQueue(name, flags, r.Int(2)&0o600, attributes)
	if err != nil {
		r.Return(err)
		return
	}
	defer unix.Close(fd)
	r.ReturnFile(fd, true) // as the kernel does, whatever the flags
}

func readAttributes(r *seccomp.Request) (*queueAttributes, error) {
	if r.Address(3) == 0 {
		return nil, nil
	}
	var attributes queueAttributes
	size := r.PointerSize()
	raw, err := r.Bytes(3, len(attributes)*size)
	for i := range attributes {
		if size == 4 {
			attributes[i] = int64(int32(binary.LittleEndian.Uint32(raw[i*size:])))
		} else {
			attributes[i] = int64(binary.LittleEndian.Uint64(raw[i*size:]))
		}
	}
	return &attributes, err
}

// unlink is mq_unlink.
func (q queues) unlink(r *seccomp.Request) error {
	name, err := q.kernelName(r)
	if err != nil {
		return err
	}
	if err = unlinkQueue(name); err == nil || errors.Is(err, unix.ENOENT) {
		q.inventory.drop(name)
	}
	return err
}

func openQueue(name string, flags, mode int, attributes *queueAttributes) (fd int, err error) {
	text, err := unix.BytePtrFromString(name)
	if err != nil {
		return -1, err
	}
	return result(unix.Syscall6(unix.SYS_MQ_OPEN, uintptr(unsafe.Pointer(text)), uintptr(flags), uintptr(mode), uintptr(unsafe.Pointer(attributes)), 0, 0))
}

func unlinkQueue(name string) error {
	text, err := unix.BytePtrFromString(name)
	if err == nil {
		_, err = result(unix.Syscall(unix.SYS_MQ_UNLINK, uintptr(unsafe.Pointer(text)), 0, 0))
	}
	return err
}
