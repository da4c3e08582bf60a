package history

import (
	"errors"
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// News is what the host has done since a live stage last followed it.
type News struct {
	// Changed are the paths that the host is known to have changed.
	Changed []string
	// Suspect, unless nil, chooses more to compare with the host, among the paths that are pending or staged.
	Suspect func(path string) bool
	// Everything says that any path may have changed.
	Everything bool
	// Recorded is the scope of the recording that came before.
	Recorded *Scope
	// Watched are the changed paths of which a file watcher inside must hear.
	Watched map[string]bool
	// InPlace are those that the host wrote in place, and on whose inode such a watch is set.
	InPlace map[string]bool
}

// AddSuspects adds to a scope the paths that have to be recorded before any change of the host's can be followed.
func (r *Recorder) AddSuspects(scope *Scope) {
	for path, track := range r.Ledger.Tracks {
		if track.Base.Type == tree.File && track.Differs() {
			if onHost, _ := r.Host.Stat(path); onHost.Stamp != track.Base.Stamp {
				scope.Add(path, false)
			}
		}
	}
	if r.overlay != nil {
		for _, path := range r.Shadows(func(string) bool { return true }) {
			scope.Add(path, false)
		}
	}
}

// Follow brings the host's changes into a live stage. It merges them
// into pending files, and shows them as they are elsewhere.
func (r *Recorder) Follow(news News) error {
	r.news = news
	defer func() { r.news = News{} }()
	named := map[string]bool{}
	for _, path := range news.Changed {
		named[path] = true
		r.seenStacks.remember(path)
	}
	for path := range r.postponed {
		if news.Recorded.Has(path) {
			named[path] = true
			delete(r.postponed, path)
		}
	}
	suspect := func(path string) bool { return news.Everything || news.Suspect != nil && news.Suspect(path) }
	if err := r.MergeHostEdits(func(path string) bool { return named[path] || suspect(path) }); err != nil {
		return err
	}
	if r.copy != nil && news.Everything {
		return r.Mirror()
	}
	// A pending path is among them only if the stage could not be given its latest version earlier.
	paths := slices.DeleteFunc(slices.Collect(maps.Keys(named)), func(path string) bool {
		track, entry := r.Ledger.Tracks[path], r.index.entries[path]
		return track.Differs() && entry != nil && entry.Equal(track.Head())
	})
	if news.Everything || news.Suspect != nil {
		paths = append(paths, r.Shadows(suspect)...)
	}
	if r.copy != nil {
		return r.mirrorOnly(paths)
	}
	return r.show(paths)
}

// Shadows lists the chosen paths at which the stage holds a copy and nothing is pending.
func (r *Recorder) Shadows(chosen func(path string) bool) []string {
	var paths []string
	for path := range r.index.entries {
		if chosen(path) && !r.Ledger.Tracks[path].Differs() {
			paths = append(paths, path)
		}
	}
	return paths
}

// ReplaceStaleDirs mends the directories that the host has removed or replaced while the sandbox was
// using them. An overlay goes on listing the host's old one, and lists nothing at all if that is gone.
// It returns the paths that Follow must then look at.
func (r *Recorder) ReplaceStaleDirs(changed []string) (replaced []string, err error) {
	if r.overlay == nil {
		return nil, nil
	}
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	suspects := map[string]bool{}
	for _, path := range changed {
		// Looking a directory up under its new name moves the old one there, if nothing was staged in it.
		_, _ = r.overlay.Seen(path)
		for _, dir := range []string{path, tree.Parent(path)} {
			if r.hostEdits[dir].Removed != 0 {
				suspects[dir] = true
			}
		}
	}
	for _, dir := range slices.SortedFunc(maps.Keys(suspects), tree.Compare) {
		if r.Policy.Decide(policy.OpWrite, policy.Target{Path: dir, Dir: true}).Decision != policy.Staged || r.overlay.Bypassed(dir) || !r.overlay.ListsWrongly(dir) {
			continue
		}
		resume := r.PauseWrites(dir)
		rebuilt, failure := r.overlay.Rebuild(dir)
		resume()
		err = errors.Join(err, r.explain(edit{path: dir}, failure))
		for _, path := range rebuilt {
			r.noteRebuilt(path)
		}
		replaced = append(replaced, rebuilt...)
	}
	return replaced, err
}

// noteRebuilt updates the index for an entry that Rebuild has moved or made, which is no change by the sandbox.
func (r *Recorder) noteRebuilt(path string) {
	staged, _ := r.Stage.Stat(path)
	var entry held
	if known := r.index.entries[path]; known != nil {
		entry = *known
	}
	switch {
	case staged.Type == tree.Dir && (entry.Type == tree.Dir || !r.Ledger.Tracks[path].Differs()) && !r.isScratch(path, staged):
		entry.Version, entry.staged, entry.hides = Outline(staged), staged.Stamp, true
	case entry.Type == staged.Type && entry.staged.Inode == staged.Inode && entry.staged.Modified == staged.Modified:
		entry.staged, entry.racy = staged.Stamp, true
	default:
		return
	}
	r.index.set(path, entry)
}

// mustAnnounce reports whether a path is to be staged only so that a file watcher inside hears of the host's change.
// The kernel reports what is done through an overlay, and nothing of what happens below it.
func (r *Recorder) mustAnnounce(e *edit) bool {
	return r.news.Watched[e.path] && e.onHost.Size <= textdiff.MaxText && !isGitLock(e.path) && !slices.Contains(r.Policy.Exempt, e.path)
}

// place puts node into the stage, in place if a watcher inside would otherwise lose the file.
func (r *Recorder) place(path string, node tree.Node) error {
	if r.news.InPlace[path] && node.Type == tree.File && r.Stage.Overwrite(path, node) == nil {
		return nil
	}
	return r.Stage.Put(path, node)
}
