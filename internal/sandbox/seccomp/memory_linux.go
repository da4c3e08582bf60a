package seccomp

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"
)

// chunkSize divides every page size, so a chunk is mapped whole or not at all.
const chunkSize = 1024

// memory reads a waiting thread's memory, keeping the last chunk: a call's
// arguments tend to lie together.
type memory struct {
	pid    int
	loaded bool
	start  uint64
	chunk  [chunkSize]byte
}

func (m *memory) reset(pid int) { m.pid, m.loaded = pid, false }

// from returns the bytes from address to the end of its chunk.
func (m *memory) from(address uint64) ([]byte, error) {
	if start := address &^ (chunkSize - 1); !m.loaded || start != m.start {
		m.loaded = false
		local := unix.Iovec{Base: &m.chunk[0]}
		local.SetLen(chunkSize)
		remote := unix.RemoteIovec{Base: uintptr(start), Len: chunkSize}
		if _, err := unix.ProcessVMReadv(m.pid, []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0); err != nil {
			return nil, fmt.Errorf("read the memory of process %d: %w", m.pid, err)
		}
		m.loaded, m.start = true, start
	}
	return m.chunk[address-m.start:], nil
}

func (m *memory) read(address uint64, into []byte) error {
	for done := 0; done < len(into); {
		data, err := m.from(address + uint64(done))
		if err != nil {
			return err
		}
		done += copy(into[done:], data)
	}
	return nil
}

func (m *memory) write(address uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	m.loaded = false
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(len(data))
	written, err := unix.ProcessVMWritev(m.pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	if err == nil && written < len(data) {
		return unix.EFAULT
	}
	return err
}

// word reads an integer of 4 or 8 bytes.
func (m *memory) word(address uint64, size int) (uint64, error) {
	var raw [8]byte
	err := m.read(address, raw[:size])
	return binary.LittleEndian.Uint64(raw[:]), err
}

// text reads a C string, and reports whether it ended within limit bytes.
func (m *memory) text(address uint64, limit int) (text string, whole bool, err error) {
	var head []byte
	for len(head) < limit {
		data, err := m.from(address + uint64(len(head)))
		if err != nil {
			return "", false, err
		}
		data = data[:min(len(data), limit-len(head))]
		if tail, _, ended := bytes.Cut(data, []byte{0}); ended {
			return string(head) + string(tail), true, nil
		}
		head = append(head, data...)
	}
	return string(head), false, nil
}
