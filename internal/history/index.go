package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

const indexName = "index"

// held is what the stage shows at a path where it does not show the host's own file.
type held struct {
	Base
	staged tree.Stamp // of the stage's entry; zero for a deletion
	hides  bool       // what the host has below this path
	racy   bool       // written so lately that a second write could leave the stamp as it is
	stale  bool       // not to be trusted: the stage must be written again
	early  bool       // read while its writer was running, perhaps through a mapping
	scan   uint32     // the last scan that saw it
}

// fromHost reports whether the entry is a version that the host had.
func (h *held) fromHost() bool { return h.Stamp != tree.Stamp{} }

// index spares a recording from reading the files that have not changed.
// The ledger is the truth: without an index everything is read again.
type index struct {
	entries map[string]*held
	dirty   bool
}

func loadIndex(dir string) (*index, error) {
	x := &index{entries: map[string]*held{}}
	r, err := wire.ReadFile(filepath.Join(dir, indexName), indexName)
	if errors.Is(err, wire.ErrNewer) {
		return nil, err
	} else if err != nil {
		x.dirty = !errors.Is(err, fs.ErrNotExist)
		return x, nil
	}
	// The stage is never synced, so after a reboot it is rebuilt from the history.
	rebooted := r.String() != tree.BootID()
	all := make([]held, r.Len())
	x.entries, x.dirty = make(map[string]*held, len(all)), rebooted
	for i := range all {
		path := r.String()
		all[i] = held{Base: decodeBase(r), staged: DecodeStamp(r), hides: r.Bool(), racy: r.Bool(), stale: rebooted}
		x.entries[path] = &all[i]
	}
	if r.Err() != nil {
		clear(x.entries)
	}
	return x, nil
}

func (x *index) set(path string, entry held) {
	x.entries[path], x.dirty = &entry, true
}

func (x *index) remove(path string) {
	if x.entries[path] != nil {
		delete(x.entries, path)
		x.dirty = true
	}
}

func (x *index) inodes() map[uint64]bool {
	inodes := make(map[uint64]bool, len(x.entries))
	for _, entry := range x.entries {
		inodes[entry.staged.Inode] = true
	}
	return inodes
}

func (x *index) save(dir string) error {
	if !x.dirty {
		return nil
	}
	err := x.write(filepath.Join(dir, indexName))
	x.dirty = err != nil
	return err
}

func (x *index) write(path string) error {
	if len(x.entries) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	w := wire.Writer{Data: make([]byte, 0, 180*len(x.entries))}
	w.String(tree.BootID())
	w.Len(len(x.entries))
	for path, entry := range x.entries {
		w.String(path)
		entry.encode(&w)
		EncodeStamp(&w, entry.staged)
		w.Bool(entry.hides)
		w.Bool(entry.racy)
	}
	return wire.WriteFile(path, indexName, w.Data)
}
