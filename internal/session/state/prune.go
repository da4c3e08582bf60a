package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/stage"
)

// A pruned session goes from sessions/NAME to sessions/.pruned-NAME@TIME. There it loses all
// but its audit log, and then it moves to logs/NAME@TIME. The first two steps need no free space.
const prunedPrefix = ".pruned-"

// LogsDir is where the audit logs of pruned sessions are kept in a state directory.
func LogsDir(stateDir string) string { return filepath.Join(stateDir, "logs") }

// Prune removes an idle session, apart from its audit log. The caller holds its lock.
func (d Dir) Prune() error {
	// The rename makes it vanish at once, however the rest ends.
	name := prunedPrefix + d.Name + "@" + time.Now().UTC().Format("20060102T150405.000000Z")
	if err := os.Rename(d.Path(), filepath.Join(d.State, sessionsDir, name)); err != nil {
		return err
	}
	return FinishPruning(d.State)
}

// FinishPruning completes each prune that has begun, also one that was cut short.
func FinishPruning(stateDir string) (failures error) {
	entries, _ := os.ReadDir(filepath.Join(stateDir, sessionsDir)) // there may be none
	for _, entry := range entries {
		name, isPruned := strings.CutPrefix(entry.Name(), prunedPrefix)
		if !isPruned {
			continue
		}
		err := keepOnlyLog(filepath.Join(stateDir, sessionsDir, entry.Name()), filepath.Join(LogsDir(stateDir), name))
		if !errors.Is(err, fs.ErrNotExist) { // another process has been quicker
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func keepOnlyLog(dir, destination string) error {
	entries, err := os.ReadDir(dir)
	hasLog := false
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), auditFile) {
			hasLog = true
		} else {
			err = errors.Join(err, stage.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	if !hasLog {
		return os.Remove(dir)
	}
	if err := os.MkdirAll(filepath.Dir(destination), 0o700); err != nil {
		return err
	}
	return os.Rename(dir, destination)
}

// PrunedLogs lists the audit logs of the pruned sessions that had a name, the oldest first.
func PrunedLogs(stateDir, name string) (paths []string) {
	entries, _ := os.ReadDir(LogsDir(stateDir)) // there may be none
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+"@") {
			paths = append(paths, filepath.Join(LogsDir(stateDir), entry.Name(), auditFile))
		}
	}
	return paths
}
