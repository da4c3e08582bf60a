package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// Contents gives the contents of files and links.
type Contents interface {
	OpenFile(path string) (*os.File, Stat, error)
	Readlink(path string) (string, error)
}

// Reader is the part of a Tree that changes nothing.
type Reader interface {
	Contents
	Stat(path string) (Stat, error)
	Names(path string) ([]string, error)
	Walk(dir string, visit Visitor) error
	Born(path string) int64
	ACL(path, which string) ACL
	OwnershipOf(path string, stat Stat) *Ownership
	ForkReader() Reader
	Forget()
}

// ForkReader is Fork for a caller that may only read.
func (t *Tree) ForkReader() Reader { return t.Fork() }

// ErrTooLarge reports a file that is longer than its reader's limit.
var ErrTooLarge = errors.New("it has grown too large")

// ReadFile returns a file's contents as they were at one moment, unless they are longer than limit.
func ReadFile(files Contents, path string, limit int64) ([]byte, error) {
	file, _, err := files.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadInto(nil, file, limit)
}

// ReadInto is ReadFile for an open file. It uses buffer if that is large enough.
func ReadInto(buffer []byte, file *os.File, limit int64) ([]byte, error) {
	err := ReadSteadily(file, func(stat Stat) error {
		if stat.Size > limit {
			return ErrTooLarge
		}
		if int64(cap(buffer)) < stat.Size {
			buffer = make([]byte, stat.Size)
		}
		n, err := file.ReadAt(buffer[:stat.Size], 0)
		buffer = buffer[:n]
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return buffer, err
}

// Unreadable reports whether err says that a file is gone, or closed to the user.
func Unreadable(err error) bool { return Missing(err) || errors.Is(err, fs.ErrPermission) }
