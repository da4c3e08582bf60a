package history

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Scratch files take no step. They exist only in the stage.

func (r *Recorder) isScratch(path string, stat tree.Stat) bool {
	return r.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: stat.Type == tree.Dir}).Verb == policy.VerbScratch
}

// onlyScratch returns a test for the directories in which all is scratch, and
// no earlier policy has staged anything. It holds until the ledger changes.
func (r *Recorder) onlyScratch() func(dir string) bool {
	tracked := sync.OnceValue(func() map[string]bool {
		dirs := map[string]bool{}
		for path := range r.Ledger.Tracks {
			for dir := tree.Parent(path); !dirs[dir]; dir = tree.Parent(dir) {
				dirs[dir] = true
			}
		}
		return dirs
	})
	return func(dir string) bool {
		return r.Policy.AllScratch(dir) && r.Ledger.Tracks[dir] == nil && !tracked()[dir]
	}
}

// ScratchEntry is a scratch file, directory or deletion.
type ScratchEntry struct {
	Path string
	tree.Stat
}

// Scratch lists the scratch entries at and below path, parents first. With
// topsOnly it does not enter a directory that holds nothing else.
func (r *Recorder) Scratch(path string, topsOnly bool) (entries []ScratchEntry, err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	if err := r.loadIndex(); err != nil {
		return nil, err
	}
	var mutex sync.Mutex
	onlyScratch := r.onlyScratch()
	visit := func(name []byte, stat tree.Stat) bool {
		if r.Ledger.Tracks[string(name)] != nil || !r.isScratch(string(name), stat) {
			return stat.Type == tree.Dir
		}
		whole := stat.Type != tree.Dir || onlyScratch(string(name)) && r.index.entries[string(name)] == nil
		if whole || !topsOnly {
			mutex.Lock()
			defer mutex.Unlock()
			entries = append(entries, ScratchEntry{string(name), stat})
		}
		return !whole || !topsOnly
	}
	stat, err := r.Stage.Stat(path)
	if err == nil && stat.Type != tree.Absent && visit([]byte(path), stat) {
		err = r.Stage.Walk(path, visit)
	}
	slices.SortFunc(entries, func(a, b ScratchEntry) int { return tree.Compare(a.Path, b.Path) })
	return entries, err
}

// CountScratch returns where the scratch files are, as narrowly as one path for each scratch directory can say, and how many there are.
func (r *Recorder) CountScratch() (places []string, files int, err error) {
	entries, err := r.Scratch("/", true)
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	var mutex sync.Mutex
	for _, entry := range entries {
		place := ""
		visit := func(name []byte, stat tree.Stat) bool {
			if path := string(name); stat.Type != tree.Dir && (r.copy == nil || !asOnHost(path, stat)) {
				mutex.Lock()
				defer mutex.Unlock()
				for place = cmp.Or(place, path); !tree.Within(path, place); {
					place = tree.Parent(place)
				}
				files++
			}
			return stat.Type == tree.Dir
		}
		visit([]byte(entry.Path), entry.Stat)
		if err = errors.Join(err, r.Stage.Walk(entry.Path, visit)); place != "" {
			places = append(places, place)
		}
	}
	return places, files, err
}

// asOnHost reports whether a file in a copy still looks like the one that it was copied from.
func asOnHost(path string, staged tree.Stat) bool {
	onHost, _ := tree.StatAt(unix.AT_FDCWD, path)
	return Outline(onHost) == Outline(staged)
}

// DropScratch makes the stage show the host's files in place of the scratch files at and below paths, and
// returns the topmost of those. Unless action is 0, they come back when the ledger no longer counts that action.
func (r *Recorder) DropScratch(paths []string, action int) (tops []string, err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	if tops, err = r.ScratchTops(paths); err != nil {
		return nil, err
	}
	dropped := tops
	if r.Stage.Live() {
		dropped, err = r.scratchPaths(paths, false)
	}
	if err == nil {
		err = r.Stage.SetAside(action, tops)
	}
	switch {
	case err != nil:
		return nil, err
	case !r.Stage.Live():
	case r.copy != nil:
		err = r.emptyScratch(dropped)
	default:
		err = r.show(slices.Clone(dropped))
	}
	for _, path := range dropped {
		r.dropCarriersOf(path)
	}
	return tops, err
}

// ScratchTops lists the topmost scratch entries at and below paths.
func (r *Recorder) ScratchTops(paths []string) ([]string, error) { return r.scratchPaths(paths, true) }

func (r *Recorder) scratchPaths(below []string, topsOnly bool) (paths []string, err error) {
	for _, path := range below {
		entries, err := r.Scratch(path, topsOnly)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			paths = append(paths, entry.Path)
		}
	}
	return paths, nil
}

// RestoreScratch brings back the scratch files of the discards that have been undone, or were never completed.
func (r *Recorder) RestoreScratch() error {
	restored, err := r.Stage.BringBack(r.Ledger.Actions, func(dir string) bool { return r.isScratch(dir, tree.Stat{Type: tree.Dir}) })
	if len(restored) > 0 && r.loadIndex() == nil {
		for _, path := range restored {
			r.noteHolders(path)
		}
	}
	return errors.Join(err, r.Stage.Finish())
}

// emptyScratch removes scratch entries from a live copy. The topmost directories stay, since the walls name them.
func (r *Recorder) emptyScratch(paths []string) (err error) {
	dir := tree.Stat{Type: tree.Dir}
	for _, path := range slices.Backward(paths) {
		if stat, _ := r.Stage.Stat(path); stat.Type != tree.Dir || r.isScratch(tree.Parent(path), dir) && !r.layout.ways[path] {
			err = errors.Join(err, r.explain(edit{path: path}, r.Stage.Release(path)))
		}
	}
	return err
}

// dropCarriersOf removes the directories that were made only to hold path. Empty, they would pass for changes.
func (r *Recorder) dropCarriersOf(path string) {
	remove := r.Stage.Release
	if r.overlay != nil && r.Stage.Live() {
		remove = func(dir string) error { return r.overlay.Remove(dir, false) }
	}
	for dir := tree.Parent(path); dir != "/" && r.index.entries[dir] == nil; dir = tree.Parent(dir) {
		if onHost, err := r.Host.Stat(dir); err != nil || onHost.Type != tree.Absent || remove(dir) != nil {
			return
		}
	}
}

// ScratchTracks turns the scratch entries that a commit names into tracks,
// which belong to no ledger. named says which of those below path count.
func (r *Recorder) ScratchTracks(path string, named func(ScratchEntry) bool) (tracks []*Track, err error) {
	entries, err := r.Scratch(path, false)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.Ledger.Store.Flush(), r.Stage.Finish()) }()
	for _, entry := range slices.DeleteFunc(entries, func(e ScratchEntry) bool { return !named(e) }) {
		seen, err := r.Ledger.Store.Keep(r.Stage.Files(), entry.Path, entry.Stat)
		if err != nil {
			return nil, err
		}
		onHost, err := r.Host.Stat(entry.Path)
		if err != nil {
			return nil, err
		}
		// No base was taken, so a host file that is newer than the sandbox's copy is a conflict.
		taken := entry.StatusChange
		if born := r.Stage.Files().Born(entry.Path); born != 0 {
			taken = born
		}
		base := Base{Outline(onHost), onHost.Stamp, onHost.Type != tree.Dir && onHost.StatusChange >= taken}
		risk := r.Policy.Risk(policy.Target{Path: entry.Path, Dir: entry.Type == tree.Dir})
		tracks = append(tracks, &Track{entry.Path, Scratch, risk, base, []Link{{Version: seen}}})
	}
	return tracks, nil
}
