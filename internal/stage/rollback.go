package stage

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// RollBackInterruptedRenames takes back the edits of a live stage that a kill cut short, so that they
// do not pass for the sandbox's. Each has a temporary name: a file is a draft, and a
// directory holds what was moved out of its parent. RollBackInterruptedRenames can itself be cut short.
func (o *area) RollBackInterruptedRenames(recorded func(path string) bool) (err error) {
	defer func() { err = errors.Join(err, o.Finish()) }()
	var (
		mutex sync.Mutex
		found []string
	)
	err = o.Walk("/", func(path []byte, stat tree.Stat) bool {
		if tree.IsTemporary(string(path)) {
			mutex.Lock()
			defer mutex.Unlock()
			found = append(found, string(path))
		}
		return stat.Type == tree.Dir
	})
	// What the walk opened up is about to move.
	if err = errors.Join(err, o.Finish()); err != nil {
		return err
	}
	slices.SortFunc(found, tree.Compare)
	for _, path := range slices.Backward(found) {
		if onHost, _ := o.host.Stat(path); onHost.Type != tree.Absent || recorded(path) {
			continue
		}
		switch stat, failure := o.Stat(path); {
		case failure != nil:
			err = failure
		case stat.Type != tree.Dir:
			err = o.Release(path)
		case o.kind == OverlayKind:
			err = (&Overlay{area: o}).moveBack(path, tree.Parent(path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// moveBack empties the directory from into the directory to, and removes it.
// What the sandbox still sees in to was never moved, and stays as it is.
func (o *Overlay) moveBack(from, to string) error {
	if _, err := o.openUp(from); err != nil {
		return err
	}
	names, err := o.upper.Names(from)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := o.moveEntryBack(tree.Join(from, name), tree.Join(to, name)); err != nil {
			return err
		}
	}
	return o.Release(from)
}

func (o *Overlay) moveEntryBack(from, to string) error {
	moved, err := o.openUp(from)
	if err != nil {
		return err
	}
	staged, err := o.openUp(to)
	if err != nil {
		return err
	}
	seen := staged
	if hidden, _ := o.replaced(to); staged.Type == tree.Absent && !hidden {
		seen, _ = o.host.Stat(to)
	}
	switch {
	case moved.Type == tree.Dir && seen.Type == tree.Dir:
		return o.moveBack(from, to)
	case moved.Whiteout || seen.Type != tree.Absent && !seen.Whiteout:
		return o.upper.RemoveAll(from)
	}
	if err := o.MakeDirs(tree.Parent(to)); err != nil {
		return err
	}
	if moved.Type == tree.Dir && staged.Whiteout {
		err = replaceWhiteout(o.upper, from, to)
	} else {
		err = o.upper.Between("move back", from, to, unix.Renameat)
	}
	if mode, ok := o.unlocked[from]; ok && err == nil {
		delete(o.unlocked, from)
		o.unlocked[to] = mode
	}
	return err
}
