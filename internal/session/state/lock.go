package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/commit/journal"
	"github.com/escrow/escrow/internal/tree"
)

// Two locks guard a session. lockFile is held for one operation on its history
// or stage. liveFile is held for as long as its sandbox exists, and is taken
// and given up only under lockFile.
const (
	lockFile = "lock"
	liveFile = "live"
)

// LockPath is the file that Lock locks.
func (d Dir) LockPath() string { return d.Path(lockFile) }

func (d Dir) flock(name string) (unlock func(), err error) {
	file, err := tree.Lock(d.Path(name))
	if err != nil {
		return nil, err
	}
	if held, _ := tree.StatOpen(int(file.Fd())); held.Inode != d.inode(name) {
		_ = file.Close()
		return nil, fmt.Errorf("session %s was pruned just now: %w", d.Name, fs.ErrNotExist)
	}
	return func() { _ = file.Close() }, nil
}

func (d Dir) inode(name string) uint64 {
	stat, _ := tree.StatAt(unix.AT_FDCWD, d.Path(name))
	return stat.Inode
}

// Lock takes the session's lock. A commit that was cut short is settled first, since that
// may replace the session's history; notify hears how. With no notify, such a commit is an error.
func (d Dir) Lock(notify func(string)) (unlock func(), err error) {
	if unlock, err = d.flock(lockFile); err != nil {
		return nil, err
	}
	if notify == nil {
		err = journal.CheckSettled(d.State)
	} else {
		err = journal.Recover(d.State, notify)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Live reports whether the session's sandbox exists.
func (d Dir) Live() bool {
	file, err := os.Open(d.Path(liveFile))
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// GoLive takes the live lock, for a keeper to inherit. It returns nil if another has it.
func (d Dir) GoLive() (*os.File, error) {
	file, err := os.OpenFile(d.Path(liveFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil
	}
	return nil, err
}
