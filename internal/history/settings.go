package history

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/tree"
)

// An agent keeps counters and its account in the same file as commands that it
// will run. The routine part goes to the host, and only the rest makes a change to review.

// dropRoutine returns the sightings that are more than an agent's routine.
func (r *Recorder) dropRoutine(sightings []*sighting, how Recording, started int64) []*sighting {
	files := agent.SettingsFiles(r.Policy)
	return slices.DeleteFunc(sightings, func(s *sighting) bool {
		settings, mixed := files[s.path]
		if !mixed || s.stat.Type != tree.File {
			return false
		}
		o := r.observer(how, started, 1)
		defer o.forget()
		// On any failure the file is reviewed whole, like any other.
		routine, err := o.settle(s, settings)
		if settings.HoldsLogins() {
			o.rescueLogins(s, settings)
		}
		return routine && err == nil
	})
}

// settle reports whether a settings file has nothing new to review. If so, the index has it as recorded.
func (o *observer) settle(s *sighting, settings agent.Settings) (routine bool, err error) {
	staged, stat, err := readWhole(o.staged, s.path, agent.LargestSettings)
	if err != nil {
		return false, err
	}
	entry := held{staged: stat.Stamp, hides: true, racy: stat.StatusChange >= o.started, scan: o.scans}
	if track := o.Ledger.Tracks[s.path]; track.Differs() {
		// The host's file stays as it is, so that the pending version still applies to it.
		if entry.Version = track.Head(); entry.Type != tree.File {
			return false, nil
		}
		pending, err := o.Ledger.Store.Bytes(entry.Version)
		routine = err == nil && settings.Same(pending, staged)
	} else {
		entry.Version = Outline(stat)
		entry.Digest = digestOf(staged)
		entry.Stamp, routine, err = o.carryRoutine(s, settings, staged)
	}
	if routine && err == nil {
		o.index.set(s.path, entry)
	}
	return routine, err
}

// carryRoutine writes the routine state to the host. It returns the stamp of the
// host's file if the sandbox's is as good as that, and whether that was all.
func (o *observer) carryRoutine(s *sighting, settings agent.Settings, staged []byte) (_ tree.Stamp, routine bool, err error) {
	host, onHost, err := o.hostsSettings(s.path)
	if err != nil {
		return tree.Stamp{}, false, err
	}
	hostChanged := o.unsure(s, onHost, o.Write(s.path, false))
	if entry := o.index.entries[s.path]; entry != nil {
		hostChanged = entry.Stamp != onHost.Stamp
	}
	routine = settings.Same(staged, host) || hostChanged && settings.Behind(staged, host)
	if !routine && (hostChanged || o.Ledger.Tracks[s.path] != nil) {
		return tree.Stamp{}, false, nil
	}
	if carried := settings.Carry(host, staged, hostChanged); carried != nil {
		if onHost, err = o.rewrite(s, onHost, carried); err != nil {
			return tree.Stamp{}, false, err
		}
	}
	switch {
	case hostChanged:
		return tree.Stamp{}, true, nil
	case !routine && onHost.Type == tree.File:
		// The change to review starts from what the host has now.
		base, err := o.Ledger.Store.Keep(o.Host, s.path, onHost)
		if err != nil {
			return tree.Stamp{}, false, err
		}
		o.index.set(s.path, held{Base: Base{Version: base, Stamp: onHost.Stamp}, hides: true, scan: o.scans})
	}
	return onHost.Stamp, routine, nil
}

// rescueLogins gives the host the new logins in a file that waits for review, since a discard must not take them.
func (o *observer) rescueLogins(s *sighting, settings agent.Settings) {
	staged, _, stagedErr := readWhole(o.staged, s.path, agent.LargestSettings)
	host, onHost, err := o.hostsSettings(s.path)
	if carried := settings.Carry(host, staged, true); errors.Join(stagedErr, err) == nil && carried != nil {
		if _, err := o.rewrite(s, onHost, carried); err != nil {
			o.Notify(fmt.Sprintf("a new login in %s stays in the session: %v", s.path, err))
		}
	}
}

// hostsSettings takes a missing file for an empty one.
func (o *observer) hostsSettings(path string) ([]byte, tree.Stat, error) {
	data, stat, err := readWhole(o.host, path, agent.LargestSettings)
	if tree.Missing(err) {
		stat, err = o.host.Stat(path)
	}
	if err == nil && stat.Type != tree.File && stat.Type != tree.Absent {
		err = errors.New("not a file")
	}
	return data, stat, err
}

// rewrite gives the host's file, which was onHost, new contents.
func (r *Recorder) rewrite(s *sighting, onHost tree.Stat, data []byte) (tree.Stat, error) {
	mode := onHost.Mode
	if onHost.Type == tree.Absent {
		mode = 0o600
	}
	err := r.placeOnHost(s.path, onHost, tree.FileOf(data, mode, 0))
	if err != nil {
		return onHost, err
	}
	return r.Host.Stat(s.path)
}

func readWhole(files *tree.Tree, path string, limit int64) ([]byte, tree.Stat, error) {
	file, stat, err := files.OpenFile(path)
	if err != nil {
		return nil, stat, err
	}
	defer file.Close()
	if stat.Size > limit {
		return nil, stat, fmt.Errorf("larger than the limit of %d bytes", limit)
	}
	data, err := io.ReadAll(io.LimitReader(file, stat.Size))
	return data, stat, err
}
