// Package migrate brings a state directory of format 1 to format 2. No other package knows format 1.
//
// In format 1 each session had a store of its own, a version held its offset
// in that, an undo record was a fragment of a ledger, and fields had no tags.
//
// The migration holds the lock of every session and of commits, and has three parts:
//
//  1. Copy the contents into the shared store. The older escrow can still use the directory.
//  2. Mark the directory as format 2 and as migrating. From here on the older escrow refuses it.
//  3. Convert each file, delete the old stores, and take the mark away.
//
// Every file says which format it has and is replaced atomically, so after a kill the migration
// is simply run again. A file that is damaged stays as it is, and is reported when it is next read.
package migrate

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/commit/journal"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

var (
	currentMark   = wire.Header(state.FormatKind)
	oldMark       = oldHeader(state.FormatKind)
	migratingMark = append(wire.Header(state.FormatKind), "migrating\n"...)
)

// Run migrates a state directory if it needs that, and refuses one that a newer escrow has used. It need not exist.
func Run(stateDir string) error {
	if needed, err := isNeeded(stateDir); !needed {
		return err
	}
	sessions, unlock, err := lockEverything(stateDir)
	if err != nil {
		return err
	}
	defer unlock()
	if needed, err := isNeeded(stateDir); !needed { // another process may have been quicker
		return err
	}
	if i := slices.IndexFunc(sessions, state.Dir.Live); i >= 0 {
		return hint.Wrap(fmt.Errorf("an older escrow is running session %s, so %s cannot be upgraded yet", sessions[i].Name, stateDir),
			"let that run end, and try again; nothing was changed")
	}
	if err := migrate(stateDir, sessions); err != nil {
		return hint.Wrap(fmt.Errorf("cannot upgrade %s: %w", stateDir, err), "remove the cause, such as a full disk, and try again; nothing is lost")
	}
	return nil
}

// Check refuses a state directory that a newer escrow has used, and changes nothing.
func Check(stateDir string) error {
	_, err := isNeeded(stateDir)
	return err
}

func isNeeded(stateDir string) (bool, error) {
	mark, _ := os.ReadFile(state.FormatPath(stateDir))
	if bytes.Equal(mark, currentMark) {
		return false, nil
	}
	if bytes.Equal(mark, oldMark) || bytes.Equal(mark, migratingMark) {
		return true, nil
	}
	if _, err := wire.CutHeader(mark, state.FormatKind); errors.Is(err, wire.ErrNewer) {
		return false, fmt.Errorf("cannot use %s: %w", stateDir, err)
	}
	// The mark is missing or damaged, or the user has a file of that name. A session's description is converted last.
	names, _ := state.Names(stateDir)
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := readOld(state.Dir{State: stateDir, Name: name}.Path(descriptionFile), descriptionFile)
		return err == nil
	}), nil
}

// lockEverything takes the locks in the order in which every escrow does: those of the sessions, and then that of commits.
func lockEverything(stateDir string) (sessions []state.Dir, unlock func(), err error) {
	for {
		var files []*os.File
		unlock = func() {
			for _, file := range files {
				_ = file.Close()
			}
		}
		names, err := state.Names(stateDir)
		var paths []string
		sessions = nil
		for _, name := range names {
			sessions = append(sessions, state.Dir{State: stateDir, Name: name})
			paths = append(paths, sessions[len(sessions)-1].LockPath())
		}
		for _, path := range append(paths, filepath.Join(stateDir, journal.LockName)) {
			file, failure := tree.Lock(path)
			if failure == nil {
				files = append(files, file)
			}
			err = errors.Join(err, failure)
		}
		// An older escrow may have made or pruned a session meanwhile.
		if now, _ := state.Names(stateDir); !slices.Equal(now, names) {
			unlock()
			continue
		}
		if err != nil {
			unlock()
		}
		return sessions, unlock, err
	}
}

func migrate(stateDir string, dirs []state.Dir) error {
	for _, dir := range dirs {
		if err := (session{dir}).copyContents(); err != nil {
			return err
		}
	}
	if err := setMark(stateDir, migratingMark); err != nil {
		return err
	}
	if err := errors.Join(convertJournal(stateDir), convertBlobs(stateDir)); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := (session{dir}).convert(); err != nil {
			return err
		}
	}
	// A prune that was cut short left these.
	entries, _ := os.ReadDir(filepath.Join(stateDir, "sessions"))
	for _, entry := range entries {
		if name := entry.Name(); name[0] == '.' && strings.HasSuffix(name, ".removed") {
			_ = stage.RemoveAll(filepath.Join(stateDir, "sessions", name))
		}
	}
	return setMark(stateDir, currentMark)
}

// setMark leaves alone a file of that name which is the user's.
func setMark(stateDir string, mark []byte) error {
	if old, _ := os.ReadFile(state.FormatPath(stateDir)); len(old) > 0 && !bytes.HasPrefix(old, []byte("escrow ")) {
		return nil
	}
	return wire.Replace(state.FormatPath(stateDir), mark)
}

// convertJournal is for a commit that was cut short. It is then recovered as any other.
func convertJournal(stateDir string) (err error) {
	for _, name := range []string{journal.Preparing, journal.Swapping, journal.Reverting} {
		path := filepath.Join(stateDir, name)
		err = errors.Join(err, convertFile(path, journal.Kind, func(r *wire.Reader) []byte { return wire.Marshal(decodeJournal(r).Fields) }))
	}
	return err
}

// convertBlobs is for the files whose one frame is a string. That has lost the length before it.
func convertBlobs(stateDir string) error {
	unwrap := func(r *wire.Reader) []byte { return r.Bytes() }
	err := convertFile(filepath.Join(stateDir, "witnessed"), "witnessed", unwrap)
	files, _ := os.ReadDir(filepath.Join(stateDir, "learned")) // there may be none
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".proposals" {
			err = errors.Join(err, convertFile(filepath.Join(stateDir, "learned", file.Name()), "proposals", unwrap))
		}
	}
	return err
}

// convertFile replaces a file of format 1 that has one frame. It passes over a file that is missing, converted or damaged.
func convertFile(path, kind string, convert func(*wire.Reader) []byte) error {
	old, err := readOld(path, kind)
	if err != nil {
		return unlessUnusable(err)
	}
	payload := convert(old.frames[0])
	if old.frames[0].Err() != nil {
		return nil //nolint:nilerr // it is damaged
	}
	return wire.WriteFile(path, kind, payload)
}
