package ipc

import (
	"crypto/rand"
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox/seccomp"
)

// A Namespace is the IPC objects of one sandbox.
type Namespace struct {
	processOf func(thread int) int

	mutex     sync.Mutex
	closed    bool
	inventory inventory
	tables    [len(kinds)]*table
	queues    queues
}

// New returns an empty Namespace, which keeps its inventory below dir. The sandbox must not be able to write there.
// processOf returns the process that a thread belongs to.
func New(dir string, processOf func(thread int) int) *Namespace {
	n := &Namespace{processOf: processOf, inventory: inventory{parent: dir}}
	n.queues = queues{&n.inventory, sync.OnceValue(rand.Text)}
	for k := range n.tables {
		n.tables[k] = newTable(kind(k), &n.inventory)
	}
	return n
}

// Close removes all the objects.
func (n *Namespace) Close() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.closed = true
	n.inventory.removeAll()
}

// Serve answers a request whose Operation is OnIPC.
func (n *Namespace) Serve(r *seccomp.Request) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	c := callOf(r)
	if n.closed {
		c.operation = 0
	}
	switch c.operation {
	case seccomp.GetMemory:
		r.ReturnValue(n.tables[memory].get(int32(c.number(0)), c.word(1), c.number(2), n.processOf(r.PID)))
	case seccomp.GetSemaphores:
		r.ReturnValue(n.tables[semaphores].get(int32(c.number(0)), c.word(1), c.number(2), 0))
	case seccomp.GetMessages:
		r.ReturnValue(n.tables[messages].get(int32(c.number(0)), 0, c.number(1), 0))
	case seccomp.UseMemory:
		c.use(n.tables[memory])
	case seccomp.UseSemaphores:
		c.use(n.tables[semaphores])
	case seccomp.UseMessages:
		c.use(n.tables[messages])
	case seccomp.ControlMemory:
		c.control(n.tables[memory], c.number(1))
	case seccomp.ControlSemaphores:
		c.control(n.tables[semaphores], c.number(2))
	case seccomp.ControlMessages:
		c.control(n.tables[messages], c.number(1))
	case seccomp.OpenQueue:
		n.queues.open(r)
	case seccomp.UnlinkQueue:
		r.Return(n.queues.unlink(r))
	case detachMemory:
		r.Continue()
	default:
		r.Return(unix.ENOSYS)
	}
}

// A call is a request, with i386's ipc(2) taken apart.
type call struct {
	*seccomp.Request
	operation seccomp.Operation
	first     int // the index of the argument that holds the key or the id
}

// detachMemory is shmdt, which comes here only by way of ipc(2).
const detachMemory = seccomp.MultiplexedIPC

// multiplexed is indexed by the first argument of ipc(2).
var multiplexed = [...]seccomp.Operation{
	1: seccomp.UseSemaphores, 2: seccomp.GetSemaphores, 3: seccomp.ControlSemaphores, 4: seccomp.UseSemaphores,
	11: seccomp.UseMessages, 12: seccomp.UseMessages, 13: seccomp.GetMessages, 14: seccomp.ControlMessages,
	21: seccomp.UseMemory, 22: detachMemory, 23: seccomp.GetMemory, 24: seccomp.ControlMemory,
}

func callOf(r *seccomp.Request) call {
	if r.Operation != seccomp.MultiplexedIPC {
		return call{r, r.Operation, 0}
	}
	c := call{Request: r, first: 1}
	if which := r.Int(0) & 0xffff; which < len(multiplexed) { // the high half is a version
		c.operation = multiplexed[which]
	}
	return c
}

func (c call) number(i int) int  { return c.Int(c.first + i) }
func (c call) word(i int) uint64 { return c.Address(c.first + i) }

// use lets the call go on if its id is the sandbox's. Any other gets the answer for an id that does not exist.
func (c call) use(t *table) {
	if _, _, err := t.find(c.number(0)); err != nil {
		c.Return(err)
	} else {
		c.Continue()
	}
}

func (c call) control(t *table, command int) {
	id, statByIndex := c.number(0), kinds[t.kind].statByIndex
	is64Bit := c.PointerSize() == 8
	if !is64Bit {
		command &^= newLayout
	}
	switch {
	case command == unix.IPC_RMID:
		c.Return(t.remove(id))
	case command == unix.IPC_SET:
		wanted, err := c.readStatus(t.kind)
		if err == nil {
			err = t.set(id, wanted)
		}
		c.Return(err)
	case command == unix.IPC_STAT && is64Bit:
		c.Return(c.writeStatus(t, id))
	case command == unix.IPC_STAT, command >= firstOwnCommand && command < statByIndex:
		c.use(t)
	case command == ipcInfo, command == statByIndex+1: // limits and totals, which name no object
		c.Continue()
	case (command == statByIndex || command == statByIndex+2) && is64Bit:
		// The kernel soon gives a slot to another object, so this call cannot be left to it.
		id, err := t.idAt(id)
		if err == nil {
			err = c.writeStatus(t, id)
		}
		c.ReturnValue(id, err)
	default:
		c.Return(unix.EINVAL)
	}
}

// statusAddress returns where a call of shmctl, semctl or msgctl has its buffer.
func (c call) statusAddress(k kind) (uint64, error) {
	switch isMultiplexed := c.first > 0; {
	case isMultiplexed && k == semaphores:
		var pointer [4]byte
		err := c.Read(c.word(3), pointer[:])
		return uint64(binary.LittleEndian.Uint32(pointer[:])), err
	case isMultiplexed, k == semaphores:
		return c.word(3), nil
	default:
		return c.word(2), nil
	}
}

func (c call) writeStatus(t *table, id int) error {
	s, err := t.stat(id)
	if err != nil {
		return err
	}
	address, err := c.statusAddress(t.kind)
	if err != nil {
		return err
	}
	if !c.Valid() {
		return unix.ESRCH
	}
	return c.Write(address, s.bytes(t.kind))
}

// readStatus reads the fields that IPC_SET takes.
func (c call) readStatus(k kind) (*status, error) {
	address, err := c.statusAddress(k)
	if err != nil {
		return nil, err
	}
	s := &status{}
	raw := s.bytes(k)
	if c.PointerSize() == 8 {
		return s, c.Read(address, raw)
	}
	// The 32-bit layout is the same up to the mode.
	const modeEnd, queueBytesAt = 24, 68
	var queueBytes [4]byte
	if err = c.Read(address, raw[:modeEnd]); err == nil && k == messages {
		err = c.Read(address+queueBytesAt, queueBytes[:])
	}
	s.queueBytes = uint64(binary.LittleEndian.Uint32(queueBytes[:]))
	return s, err
}
