package history

import (
	"maps"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// sighting is a path that may have changed since the last recording.
type sighting struct {
	path string
	stat tree.Stat // of the stage's entry; absent if it has none

	route      route
	guarded    bool // the host has it, and a rule keeps it from being changed
	held       held
	change     *Track
	hostTime   int64 // when the host changed the version that the stage has newly taken, if the sandbox was running
	vanished   bool  // it was gone by the time that it was read
	newlyHides bool  // the host's directory
	contested  bool  // the host has edited the file too
	sawHost    bool  // and did so before the writer began
	restarts   bool  // its change has another base than the track so far
	// missedEditTo is the file's name on the host, if the sandbox has moved it and the writer may have missed an edit made there.
	missedEditTo string
}

// scan lists, parents first, the entries of the stage that are new, changed or
// gone, and the host's entries that they newly hide.
func (r *Recorder) scan(how Recording) ([]*sighting, error) {
	if err := r.loadIndex(); err != nil {
		return nil, err
	}
	r.scans++
	r.widenScope(how.Only)
	var (
		mutex     sync.Mutex
		sightings []*sighting
	)
	skipped, onlyScratch := map[string]bool{}, r.onlyScratch()
	err := r.Stage.Walk("/", func(path []byte, stat tree.Stat) bool {
		if how.Only != nil && !how.Only.reaches(string(path)) {
			return false
		}
		entry := r.index.entries[string(path)]
		if entry == nil && stat.Type == tree.Dir && onlyScratch(string(path)) {
			return false
		}
		quiet := stat.Type == tree.Dir && how.Activity != nil && how.Activity.Quiet(string(path), stat.Inode)
		if quiet && entry != nil && entry.staged == stat.Stamp {
			entry.scan = r.scans
			mutex.Lock()
			defer mutex.Unlock()
			skipped[string(path)] = true
			return false
		}
		if entry != nil {
			entry.scan = r.scans
			suspect := entry.racy || entry.stale || how.Recovering || how.Final && entry.early
			if r.copy != nil && entry.fromHost() && !entry.racy && !entry.early && r.Ledger.Tracks[string(path)] == nil {
				// A restart can cut a copy short, which is not the sandbox's doing.
				if suspect = false; entry.stale && stat.StatusChange <= entry.staged.StatusChange {
					return stat.Type == tree.Dir
				}
			}
			if stat.Whiteout && entry.Type == tree.Absent && entry.hides || entry.staged == stat.Stamp && !suspect {
				return stat.Type == tree.Dir
			}
		}
		mutex.Lock()
		defer mutex.Unlock()
		sightings = append(sightings, &sighting{path: string(path), stat: stat})
		return true
	})
	if err != nil {
		return nil, err
	}
	byPath := func(a, b *sighting) int { return tree.Compare(a.path, b.path) }
	slices.SortFunc(sightings, byPath)
	deleted, err := r.deletions(how, sightings, skipped)
	walked := len(sightings)
	for path := range deleted {
		sightings = append(sightings, &sighting{path: path})
	}
	if sightings = append(sightings, r.otherNames(sightings)...); len(sightings) > walked {
		slices.SortFunc(sightings, byPath)
	}
	return sightings, err
}

// widenScope adds to a scope all that is in a directory which has come to hide the host's.
// From its first recording on, only the index knows what the sandbox can delete there.
func (r *Recorder) widenScope(scope *Scope) {
	if scope == nil || r.overlay == nil {
		return
	}
	for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(scope.paths)), maps.Keys(scope.ways)) {
		if entry := r.index.entries[path]; (entry == nil || !entry.hides) && stage.Opaque(r.Stage.Files(), path) {
			scope.Add(path, true)
		}
	}
}

// recheckHiding has the next recording look again at what some directories hide, if a
// file was removed under this one's eyes. Neither the stage nor the index has that file now.
func recheckHiding(sightings []*sighting) {
	if !slices.ContainsFunc(sightings, func(s *sighting) bool { return s.vanished }) {
		return
	}
	for _, s := range sightings {
		if s.newlyHides && s.stat.Type == tree.Dir {
			s.held.hides, s.held.racy = false, true
		}
	}
}

// deletions finds the paths that are gone without an entry of their own in the stage.
func (r *Recorder) deletions(how Recording, sightings []*sighting, skipped map[string]bool) (map[string]bool, error) {
	deleted := map[string]bool{}
	for path, entry := range r.index.entries {
		if entry.scan != r.scans && entry.Type != tree.Absent && how.Only.reaches(path) && !below(path, skipped) && (r.copy == nil || !entry.stale) {
			deleted[path] = true
		}
	}
	if r.copy != nil {
		return deleted, nil // the index has all that the sandbox could delete
	}
	settled := "" // nothing more is hidden below it
	for _, s := range sightings {
		s.held.hides = s.stat.Type != tree.Dir || stage.Opaque(r.Stage.Files(), s.path)
		if settled != "" && tree.Within(s.path, settled) {
			continue
		}
		onHost, err := r.Host.Stat(s.path)
		if entry := r.index.entries[s.path]; onHost.Type == tree.Dir && s.held.hides && (entry == nil || !entry.hides) {
			settled, s.newlyHides = s.path, true
			if err := r.hidden(how, s.path, how.taken(r.Stage.Files(), s.path), deleted); err != nil {
				return nil, err
			}
		} else if err == nil && onHost.Type != tree.Dir {
			settled = s.path
		}
	}
	return deleted, nil
}

// below reports whether path lies in one of dirs, which gains its directory if so.
func below(path string, dirs map[string]bool) bool {
	for dir := tree.Parent(path); dir != "/"; dir = tree.Parent(dir) {
		if dirs[dir] {
			if parent := tree.Parent(path); parent != dir {
				dirs[parent] = true
			}
			return true
		}
	}
	return false
}

// hidden adds to deleted what the host has below dir and the stage has not.
// What the host has put there since the view was fresh is left out, unless the sandbox was seen to remove it.
func (r *Recorder) hidden(how Recording, dir string, fresh int64, deleted map[string]bool) error {
	names, err := r.Host.Names(dir)
	if err != nil && !tree.Missing(err) {
		return err
	}
	for _, name := range names {
		path := tree.Join(dir, name)
		if entry, track := r.index.entries[path], r.Ledger.Tracks[path]; entry != nil && entry.hides || track.Differs() && track.Head().Type == tree.Absent {
			continue // the sandbox did not see what the host has there
		}
		onHost, err := r.Host.Stat(path)
		if err != nil {
			return err
		}
		if onHost.StatusChange >= fresh {
			// A file that the host moved here is as old as one that it edited here, so only the traps tell those apart.
			if write := how.Write(path, false); write.Untouched || write.Found == nil && r.Host.Born(path) >= fresh {
				continue
			}
		}
		if staged, err := r.Stage.Stat(path); err != nil {
			return err
		} else if staged.Type == tree.Absent {
			deleted[path] = true
		}
		if onHost.Type == tree.Dir {
			if err := r.hidden(how, path, fresh, deleted); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropCarriers ignores new directories that only lead to scratch files, such as ~/go.
func (r *Recorder) dropCarriers(sightings []*sighting) {
	carries, matters := map[string]bool{}, map[string]bool{}
	for _, s := range slices.Backward(sightings) {
		if s.stat.Type == tree.Dir && s.change != nil && s.change.Base.Type == tree.Absent &&
			r.index.entries[s.path] == nil && !matters[s.path] && (carries[s.path] || r.holdsAnything(s.path)) {
			s.route, s.change = ignored, nil
		}
		if parent := tree.Parent(s.path); s.route == toLedger {
			matters[parent] = true
		} else {
			carries[parent] = true
		}
	}
}

func (r *Recorder) holdsAnything(dir string) bool {
	names, _ := r.Stage.Files().Names(dir)
	return len(names) > 0
}
