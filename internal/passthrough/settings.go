package passthrough

import (
	"errors"
	"fmt"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// Settings is a file in which an agent keeps its counters and its account together with commands that it will run.
// The routine keys go to the host, and only a change to the others is left for review.
type Settings struct {
	exporter Exporter
	path     string
	keys     agent.Settings
	// standIn has a Format if the sandbox has a stand-in. The host's version is then read and written as one too.
	standIn standin.File
}

// SettingsFiles returns those of the policy's agents, by path.
func (e Exporter) SettingsFiles() map[string]Settings {
	files := map[string]Settings{}
	for path, keys := range agent.SettingsFiles(e.Policy) {
		if standIn := e.standInAt(path); standIn.Format == "" || !keys.HoldsLogins() { // held logins have a way of their own
			files[path] = Settings{e, path, keys, standIn}
		}
	}
	return files
}

// ReadStaged returns the sandbox's version.
func (s Settings) ReadStaged() ([]byte, tree.Stat, error) { return s.read(s.exporter.Staged) }

// read takes the stat first, so that a write during the read changes the stamp.
func (s Settings) read(files *tree.Tree) ([]byte, tree.Stat, error) {
	file, stat, err := files.OpenFile(s.path)
	if err != nil {
		return nil, stat, err
	}
	defer file.Close()
	data, err := tree.ReadInto(nil, file, agent.LargestSettings)
	return data, stat, err
}

// readHost takes a missing file for an empty one.
func (s Settings) readHost() ([]byte, tree.Stat, error) {
	data, stat, err := s.read(s.exporter.Host)
	if tree.Missing(err) {
		stat, err = s.exporter.Host.Stat(s.path)
	}
	if err == nil && stat.Type != tree.File && stat.Type != tree.Absent {
		err = errors.New("not a file")
	}
	if err == nil && s.standIn.Format != "" {
		if _, parsed := s.standIn.Settings(data); !parsed {
			return nil, stat, agent.ErrUnparsed
		}
		data = s.standIn.Mask(data)
	}
	return data, stat, err
}

// DifferOnlyInRoutine reports whether two versions are the same but for their routine keys.
func (s Settings) DifferOnlyInRoutine(a, b []byte) bool { return s.keys.Same(a, b) }

// Routine is the outcome of ExportRoutine.
type Routine struct {
	// Only says that the sandbox changed nothing else, so that there is nothing to review.
	Only bool
	// InStep, unless absent, is the host's file, which now has the same routine keys as the sandbox's.
	InStep tree.Stat
}

// ExportRoutine writes the routine keys of staged to the host. hostChanged says whether the host's
// file has changed since the sandbox took it. underReview says that the ledger has a track for the file.
func (s Settings) ExportRoutine(staged []byte, hostChanged func(onHost tree.Stat) bool, underReview bool) (Routine, error) {
	host, onHost, err := s.readHost()
	if err != nil {
		return Routine{}, err
	}
	changed := hostChanged(onHost)
	only := s.keys.Same(staged, host) || changed && s.keys.Behind(staged, host)
	if !only && (changed || underReview) {
		return Routine{}, nil
	}
	if updated := s.keys.Carry(host, staged, changed); updated != nil {
		if onHost, err = s.writeHost(onHost, updated); err != nil {
			return Routine{}, err
		}
	}
	if changed {
		return Routine{Only: true}, nil
	}
	return Routine{Only: only, InStep: onHost}, nil
}

// ExportLogins gives the host the new logins in a file that waits for review, since a discard must not take them.
func (s Settings) ExportLogins() {
	if !s.keys.HoldsLogins() {
		return
	}
	staged, _, stagedErr := s.ReadStaged()
	host, onHost, hostErr := s.readHost()
	if stagedErr != nil || hostErr != nil {
		return
	}
	if updated := s.keys.Carry(host, staged, true); updated != nil {
		if _, err := s.writeHost(onHost, updated); err != nil {
			s.exporter.Notify(fmt.Sprintf("a new login in %s stays in the session: %v", s.path, err))
		}
	}
}

func (s Settings) writeHost(replaced tree.Stat, data []byte) (tree.Stat, error) {
	if s.standIn.Format != "" {
		real, _, _ := s.read(s.exporter.Host) // if that is not the file to be replaced, nothing is written
		restored, err := s.standIn.Restore(data, real)
		if err != nil {
			return tree.Stat{}, err
		}
		data = restored
	}
	mode := replaced.Mode
	if replaced.Type == tree.Absent {
		mode = 0o600
	}
	return s.exporter.replaceOnHost(s.path, replaced, tree.FileOf(data, mode, 0))
}
