package ipc

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// An object is one that the keeper has made for the sandbox.
type object struct {
	id        int
	kernelKey int32

	// These are as the sandbox has set them. The kernel's differ, so that no other user gets in.
	key            int32
	uid, gid, mode uint32
	creator        int32
}

const modeBits = 0o777

// kernelMode keeps the owner's bits of a mode. The keeper must always be able to read the status.
func kernelMode(mode uint32) uint32 { return mode&0o700 | 0o400 }

// A table holds the sandbox's objects of one kind.
type table struct {
	kind      kind
	inventory *inventory
	byID      map[int]*object
	byKey     map[int32]*object
	// removed holds the ids of the segments that last until they are detached.
	// Linux lets those be attached again, and clients of X rely on that.
	removed map[int]bool
}

func newTable(k kind, v *inventory) *table {
	return &table{k, v, map[int]*object{}, map[int32]*object{}, map[int]bool{}}
}

// find returns the sandbox's object with an id, and the kernel's status of it. It asks the kernel
// each time, because the user can remove an object from outside, and its id may then become the host's.
func (t *table) find(id int) (*object, *status, error) {
	o, s := t.byID[id], &status{}
	if o == nil {
		return nil, nil, unix.EINVAL
	}
	_, err := t.kind.control(id, unix.IPC_STAT, s)
	if err == nil && s.key == o.kernelKey {
		return o, s, nil
	}
	t.releaseKey(o)
	if err == nil && t.kind == memory && s.key == unix.IPC_PRIVATE && int(s.creator) == os.Getpid() {
		t.removed[id] = true
		return o, s, nil
	}
	delete(t.byID, id)
	delete(t.removed, id)
	return nil, nil, unix.EINVAL
}

// refresh brings the table up to date with what the kernel has at an id.
func (t *table) refresh(id int) { _, _, _ = t.find(id) }

func (t *table) releaseKey(o *object) {
	if t.removed[o.id] {
		return
	}
	if t.byKey[o.key] == o {
		delete(t.byKey, o.key)
	}
	o.key = unix.IPC_PRIVATE
	t.inventory.drop(t.kind.entry(o.kernelKey))
}

// get is shmget, semget or msgget, called by the process creator.
func (t *table) get(key int32, size uint64, flags, creator int) (id int, err error) {
	const exclusive = unix.IPC_CREAT | unix.IPC_EXCL
	if o := t.byKey[key]; o != nil {
		t.refresh(o.id)
	}
	switch o := t.byKey[key]; {
	case o != nil && flags&exclusive == exclusive:
		return -1, unix.EEXIST
	case o != nil: // the kernel checks the size and the mode
		return t.kind.get(o.kernelKey, size, flags&^exclusive)
	case key != unix.IPC_PRIVATE && flags&unix.IPC_CREAT == 0:
		return -1, unix.ENOENT
	}
	for id := range t.removed {
		t.refresh(id)
	}
	o := &object{key: key, uid: uint32(os.Geteuid()), gid: uint32(os.Getegid()), mode: uint32(flags & modeBits), creator: int32(creator)}
	if err := t.create(o, size, flags&^modeBits|exclusive|int(kernelMode(o.mode))); err != nil {
		return -1, err
	}
	t.refresh(o.id) // an earlier object may have had this id
	t.byID[o.id] = o
	if key != unix.IPC_PRIVATE {
		t.byKey[key] = o
	}
	return o.id, nil
}

// create makes o in the kernel, under a key that nothing else has.
func (t *table) create(o *object, size uint64, flags int) error {
	for {
		o.kernelKey = 1 + rand.Int32N(math.MaxInt32)
		// A key that is in use must never be in the inventory, not even for a moment.
		switch _, err := t.kind.get(o.kernelKey, 0, 0); {
		case err == nil:
			continue
		case !errors.Is(err, unix.ENOENT):
			return err
		}
		entry := t.kind.entry(o.kernelKey)
		err := t.inventory.add(entry)
		if err == nil {
			o.id, err = t.kind.get(o.kernelKey, size, flags)
		}
		if err != nil {
			t.inventory.drop(entry)
		}
		if !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
}

// remove is IPC_RMID.
func (t *table) remove(id int) error {
	if _, _, err := t.find(id); err != nil {
		return err
	}
	defer t.refresh(id)
	return t.kind.remove(id)
}

// stat is IPC_STAT.
func (t *table) stat(id int) (*status, error) {
	o, s, err := t.find(id)
	if err != nil {
		return nil, err
	}
	s.key, s.uid, s.gid, s.mode = o.key, o.uid, o.gid, s.mode&^modeBits|o.mode
	if t.kind == memory {
		s.creator = o.creator
	}
	return s, nil
}

// idAt returns the id of the object in a slot of the kernel's table, which may be the host's.
func (t *table) idAt(index int) (int, error) {
	id, err := t.kind.control(index, kinds[t.kind].statByIndex, &status{})
	if err != nil {
		return -1, unix.EINVAL // as for an empty slot
	}
	return id, nil
}

// set is IPC_SET.
func (t *table) set(id int, wanted *status) error {
	o, s, err := t.find(id)
	if err != nil {
		return err
	}
	s.mode = kernelMode(wanted.mode)
	if t.kind == messages {
		s.queueBytes = wanted.queueBytes
	}
	if _, err := t.kind.control(id, unix.IPC_SET, s); err != nil {
		return err
	}
	o.uid, o.gid, o.mode = wanted.uid, wanted.gid, wanted.mode&modeBits
	return nil
}
