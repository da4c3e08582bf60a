// Package sqlite knows the files that make up a SQLite database. One side's database
// beside the other side's log is corrupt, so commits and passthrough move those files together.
package sqlite

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Database is the path of a SQLite database, which is whole only together with its logs.
type Database string

// DatabaseFor returns the database that path would be a part of, going by its name.
func DatabaseFor(path string) Database {
	for _, suffix := range Database("").Companions() {
		if name, found := strings.CutSuffix(path, suffix); found {
			return Database(name)
		}
	}
	return Database(path)
}

// Logs are the files that can hold rows which the database lacks.
func (d Database) Logs() []string { return []string{string(d) + "-wal", string(d) + "-journal"} }

// Companions are the logs and the index that is made from them.
func (d Database) Companions() []string { return append(d.Logs(), string(d)+"-shm") }

// Parts are the database and its companions.
func (d Database) Parts() []string { return append([]string{string(d)}, d.Companions()...) }

// In reports whether files has a SQLite database there.
func (d Database) In(files tree.Reader) bool {
	const signature = "SQLite format 3\x00"
	file, _, err := files.OpenFile(string(d))
	if err != nil {
		return false
	}
	defer file.Close()
	header := make([]byte, len(signature))
	_, err = io.ReadFull(file, header)
	return err == nil && string(header) == signature
}

// OpenIn reports whether a program may be using it. One that writes ahead holds a lock for as long as it has it open.
func (d Database) OpenIn(files tree.Reader) bool {
	file, _, err := files.OpenFile(string(d))
	if err != nil {
		return !tree.Missing(err)
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return errors.Join(unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock), file.Close()) != nil || lock.Type != unix.F_UNLCK
}
