// Package login holds the agents' logins outside the sandbox, which has only placeholders for them.
//
// The host's file is the one truth, so any number of sessions and the user's own agent can share a login:
//
//	file.go      changing that file, under a lock that all sessions take
//	holder.go    giving package intercept the tokens that it has now
//	endpoint.go  what may be asked of a provider's token endpoint, and by whom
//	refresh.go   answering an agent's refresh, by the provider if need be, and writing the file first
//	issued.go    the tokens of a login that was made inside, until the agent has saved them
//
// Package agent knows the files' formats. Package passthrough brings here what an agent has saved.
package login

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// File is one of the host's files of logins.
type File struct {
	standin.File
	State string // escrow's state directory, which has the lock
}

// IsFileOfLogins reports whether an agent saves its logins in files of this format.
func IsFileOfLogins(format standin.Format) bool {
	switch format {
	case standin.ClaudeLogin, standin.ClaudeState, standin.CodexLogin, standin.OpencodeLogin, standin.GeminiLogin:
		return true
	default:
		return false
	}
}

// Lock keeps every other session from changing the file until unlock.
func (f File) Lock() (unlock func(), _ error) {
	lock, err := tree.Lock(filepath.Join(f.State, string(f.Format)+".lock"))
	if err != nil {
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

// Read takes a missing file for an empty one. It takes the stat first, so that a write during the read changes the stamp.
func (f File) Read() ([]byte, tree.Stat, error) {
	stat, err := tree.StatAt(unix.AT_FDCWD, f.Path)
	switch {
	case stat.Type == tree.Absent && (err == nil || tree.Missing(err)):
		return nil, tree.Stat{}, nil
	case err != nil:
		return nil, stat, err
	case stat.Type != tree.File || stat.Size > agent.LargestSettings:
		return nil, stat, fmt.Errorf("%s is no file, or is too large", f.Path)
	}
	data, err := os.ReadFile(f.Path)
	return data, stat, err
}

// Update replaces the file, durably and in one step, by what change makes of it. If that is nil the file stays, and if it is empty the file goes.
// The caller holds the Lock. An agent on the host does not, so change is called again if the file has changed meanwhile.
func (f File) Update(change func(real []byte) ([]byte, error)) error {
	const attempts = 5
	for range attempts {
		real, before, err := f.Read()
		if err != nil {
			return err
		}
		updated, err := change(real)
		if err != nil || updated == nil {
			return err
		}
		if err := f.replace(before, updated); !errors.Is(err, errChanged) {
			return err
		}
	}
	return fmt.Errorf("%s: %w", f.Path, errChanged)
}

var errChanged = errors.New("the host is writing it too")

func (f File) replace(before tree.Stat, data []byte) error {
	draft, err := f.writeDraft(data)
	if err != nil {
		return err
	}
	defer os.Remove(draft) // usually it has been renamed
	switch now, _ := tree.StatAt(unix.AT_FDCWD, f.Path); {
	case now.Stamp != before.Stamp:
		return errChanged
	case len(data) == 0:
		err = os.Remove(f.Path)
	default:
		err = os.Rename(draft, f.Path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir, err := os.Open(filepath.Dir(f.Path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// writeDraft gives the draft a name that is hidden from every sandbox.
func (f File) writeDraft(data []byte) (path string, _ error) {
	path = filepath.Join(filepath.Dir(f.Path), tree.TemporaryName())
	draft, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", errors.Join(err, os.Remove(path))
	}
	return path, nil
}
