package ipc

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// An inventory is a directory with an empty file for each object that one keeper may have in the kernel.
// The keeper holds a lock on it. Nothing is synced, since a restart takes the objects too.
type inventory struct {
	parent string
	dir    *os.File // nil until the first object is made
}

func (v *inventory) add(entry string) error {
	for v.dir == nil {
		path := filepath.Join(v.parent, rand.Text())
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		// Until the directory is locked, a Sweep may remove it.
		dir, err := tree.LockDir(path)
		if err == nil {
			if _, err = os.Stat(path); err == nil {
				v.dir = dir
				break
			}
			_ = dir.Close()
		}
		if !tree.Missing(err) {
			return err
		}
	}
	return os.WriteFile(filepath.Join(v.dir.Name(), entry), nil, 0o600)
}

// drop forgets an object that is gone. An entry that stays behind names nothing.
func (v *inventory) drop(entry string) {
	if v.dir != nil {
		_ = os.Remove(filepath.Join(v.dir.Name(), entry))
	}
}

// removeAll removes the objects and then the inventory. What fails is left to a later Sweep.
func (v *inventory) removeAll() {
	if v.dir == nil {
		return
	}
	entries, _ := v.dir.Readdirnames(0)
	for _, entry := range entries {
		if err := removeByEntry(entry); err == nil || errors.Is(err, unix.ENOENT) {
			v.drop(entry)
		}
	}
	_ = os.Remove(v.dir.Name())
	_ = v.dir.Close()
	v.dir = nil
}

func removeByEntry(entry string) error {
	if strings.HasPrefix(entry, queuePrefix) {
		return unlinkQueue(entry)
	}
	kind, key, ok := parseEntry(entry)
	if !ok {
		return unix.EINVAL
	}
	id, err := kind.get(key, 0, 0)
	if err != nil {
		return err
	}
	return kind.remove(id)
}

// Sweep removes the objects of the keepers that were killed. dir is what they gave to New.
func Sweep(dir string) {
	inventories, _ := os.ReadDir(dir) // there may be none
	for _, entry := range inventories {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			_ = file.Close()
			continue
		}
		(&inventory{dir: file}).removeAll()
	}
}
