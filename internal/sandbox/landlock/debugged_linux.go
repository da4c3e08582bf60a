package landlock

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/view"
	"github.com/escrow/escrow/internal/text"
)

// A process that a debugger traces cannot be sent on a detour. For its exec the keeper gives it a descriptor
// for the real program, writes that descriptor's name over the path in its memory, and lets the call continue.

// overwrite is a change to a process's memory, and what was there before.
type overwrite struct {
	address  uint64
	old, new []byte
}

// patch changes a process's memory, and undoes that later. The memory outlives the exec if that fails, or if the parent shares it.
type patch struct {
	memory  *os.File
	changes []overwrite
}

func (p *patch) write(address uint64, data []byte) error {
	old := make([]byte, len(data))
	if _, err := p.memory.ReadAt(old, int64(address)); err != nil {
		return unix.EFAULT
	}
	p.changes = append(p.changes, overwrite{address, old, data})
	_, err := p.memory.WriteAt(data, int64(address))
	return err
}

// undo leaves alone what the process has written since.
func (p *patch) undo() {
	defer p.memory.Close()
	for _, change := range slices.Backward(p.changes) {
		now := make([]byte, len(change.new))
		if _, err := p.memory.ReadAt(now, int64(change.address)); err == nil && bytes.Equal(now, change.new) {
			_, _ = p.memory.WriteAt(change.old, int64(change.address))
		}
	}
}

// execUnderDebugger answers the call unless it fails. argv is the index of the argument list.
func (f fileCall) execUnderDebugger(program view.Program, argv int) error {
	memory, err := os.OpenFile(sandbox.ProcPath(f.PID, "mem"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	p := &patch{memory: memory}
	defer p.undo()
	fd, err := f.giveProgram(program) // which also shows that the memory is the caller's
	if err != nil {
		return err
	}
	address, name := f.Address(argv-1), cString("/dev/fd/"+strconv.Itoa(fd))
	if err := f.moveStringsAway(p, argv, address, address+uint64(len(name))); err != nil {
		return err
	}
	if err := p.write(address, name); err != nil {
		return err
	}
	before, _ := os.ReadFile(sandbox.ProcPath(f.PID, "auxv"))
	f.Continue()
	const patience, pause = 500 * time.Millisecond, 50 * time.Microsecond
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		// Each program has other addresses there, and the new one is set up after the arguments were read.
		if now, _ := os.ReadFile(sandbox.ProcPath(f.PID, "auxv")); !bytes.Equal(now, before) {
			break
		}
	}
	return nil
}

// giveProgram returns the caller's descriptor for what it is to execute. The argument list cannot be made longer in place,
// so an interpreter is started by a short script.
func (f fileCall) giveProgram(program view.Program) (int, error) {
	if program.Arguments == nil {
		fd, err := unix.Openat2(unix.AT_FDCWD, program.Real, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		return f.AddFile(fd, true)
	}
	fd, err := f.sandbox.View.InMemory([]byte("#!/bin/sh\nexec " + text.ShellJoin(program.Arguments...) + ` "$@"` + "\n"))
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	return f.AddFile(fd, false)
}

// moveStringsAway puts below the stack each argument and variable that lies in the bytes from start to end.
func (f fileCall) moveStringsAway(p *patch, argv int, start, end uint64) error {
	const redZone, nearby = 256, 4096
	// The last two fields are the stack pointer and the program counter.
	call, _ := os.ReadFile(sandbox.ProcPath(f.PID, "syscall"))
	fields := strings.Fields("0 0 " + string(call))
	free, _ := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	free -= redZone
	for _, list := range []int{argv, argv + 1} {
		pointers, err := f.Pointers(list)
		if err != nil {
			return err
		}
		slot, size := f.Address(list), uint64(f.PointerSize())
		if slot < end && start < slot+size*uint64(len(pointers)+1) {
			return unix.EPERM
		}
		for i, pointer := range pointers {
			if pointer >= end || pointer+nearby < start {
				continue
			}
			if word, _ := f.TextAt(pointer); pointer+uint64(len(word)) >= start {
				free -= uint64(len(word)) + 1
				if err := cmp.Or(p.write(free, cString(word)), p.write(slot+size*uint64(i), f.AppendWord(nil, free))); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
