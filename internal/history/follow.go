package history

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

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
	// Since, unless 0, spares the paths that are not among Changed and whose times show no change from then on.
	Since int64
	// Recorded is the scope of the recording that came before.
	Recorded *Scope
	// Watched are the changed paths of which a file watcher inside must hear.
	Watched map[string]bool
	// InPlace are those that the host wrote in place, and on whose inode such a watch is set.
	InPlace map[string]bool
}

// AddSuspects adds to a scope the paths that have to be recorded before any change of the host's can be followed.
// since is as in News.
func (r *Recorder) AddSuspects(scope *Scope, since int64) {
	mayHaveChanged := r.changedOnHostSince(since)
	for path, track := range r.Ledger.Tracks {
		if track.Base.Type == tree.File && track.Differs() {
			if onHost, _ := r.Host.Stat(path); onHost.Stamp != track.Base.Stamp && mayHaveChanged(path) {
				scope.Add(path, false)
			}
		}
	}
	if r.overlay != nil {
		for _, path := range r.Shadows(mayHaveChanged) {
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
	mayHaveChanged := r.changedOnHostSince(news.Since)
	suspect := func(path string) bool {
		return (news.Everything || news.Suspect != nil && news.Suspect(path)) && mayHaveChanged(path)
	}
	if err := r.MergeHostEdits(func(path string) bool { return named[path] || suspect(path) }); err != nil {
		return err
	}
	if r.copy != nil && news.Everything {
		return r.mirrorWhere(func(path string) bool { return named[path] || mayHaveChanged(path) })
	}
	// A pending path is among them only if the stage could not be given its latest version earlier.
	paths := slices.DeleteFunc(slices.Collect(maps.Keys(named)), func(path string) bool {
		track, entry := r.Ledger.Tracks[path], r.index.entries[path]
		return track.Differs() && entry != nil && entry.Equal(track.Head()) && !r.isUncovered(track)
	})
	if news.Everything || news.Suspect != nil {
		paths = append(paths, r.Shadows(suspect)...)
	}
	if r.copy != nil {
		return r.mirrorOnly(paths)
	}
	return r.show(paths)
}

// changedOnHostSince returns a test of whether the host may have changed a path since a moment.
// A removal or a move shows only in the time of a directory above it.
func (r *Recorder) changedOnHostSince(moment int64) func(path string) bool {
	known := map[string]bool{}
	var changed func(path string) bool
	changed = func(path string) bool {
		if moment == 0 {
			return true
		} else if answer, ok := known[path]; ok {
			return answer
		}
		stat, _ := r.Host.Stat(path)
		isTop := path == r.Policy.Root || path == r.Policy.Home || path == "/"
		known[path] = stat.StatusChange >= moment || !isTop && changed(tree.Parent(path))
		return known[path]
	}
	return changed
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

// FollowMovedDirs prepares a live overlay for the directories among changed that the host has moved, removed or replaced.
// It returns more paths that Follow must look at.
func (r *Recorder) FollowMovedDirs(changed []string) (more []string, err error) {
	if r.overlay == nil {
		return nil, nil
	}
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	slices.SortFunc(changed, tree.Compare)
	walked := ""
	for _, path := range changed {
		if walked != "" && tree.Within(path, walked) || r.hostEdits[path].Contents == 0 || !r.stagesDir(path) {
			continue
		}
		walked = path
		for _, dir := range r.overlay.Refused(path) {
			more, err = append(more, dir), errors.Join(err, r.explain(edit{path: dir}, r.coverRefused(dir)))
		}
	}
	for _, path := range changed {
		if r.hostEdits[path].Removed != 0 && r.stagesDir(path) && r.overlay.ListsWrongly(path) {
			r.staleDirs[path] = true
			more = append(more, r.namesBelow(path)...)
		}
	}
	return more, err
}

func (r *Recorder) stagesDir(path string) bool {
	return r.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: true}).Decision == policy.Staged
}

func (r *Recorder) coverRefused(dir string) error {
	onHost, err := r.Host.Stat(dir)
	if err != nil || !r.stagesDir(dir) {
		return err
	}
	// The index goes first: after a kill, the files that are not copied yet would read as deleted.
	r.index.set(dir, held{Base: Base{Version: Outline(onHost), Stamp: onHost.Stamp}, hides: true})
	if err = r.SaveProgress(); err == nil {
		err = r.overlay.Cover(dir, tree.Node{Type: tree.Dir, Mode: onHost.Mode})
	}
	if err != nil {
		r.index.remove(dir)
	}
	return err
}

// namesBelow lists all that the host or the sandbox has below a directory.
func (r *Recorder) namesBelow(dir string) (paths []string) {
	onHost, _ := r.Host.Names(dir) // either may have none
	seen, _ := r.Stage.View().Names(dir)
	names := slices.Concat(onHost, seen)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		path := tree.Join(dir, name)
		paths = append(append(paths, path), r.namesBelow(path)...)
	}
	return paths
}

// HasStaleDirs reports whether a live overlay still keeps to a directory that the host has removed or
// replaced. A refresh mends that once no process is in it.
func (r *Recorder) HasStaleDirs() bool {
	defer r.Stage.Finish() //nolint:errcheck // a live stage has no modes to put back
	maps.DeleteFunc(r.staleDirs, func(dir string, _ bool) bool { return !r.overlay.ListsWrongly(dir) })
	return len(r.staleDirs) > 0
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
	err := r.Stage.Put(path, node)
	if errors.Is(err, unix.ESTALE) && r.overlay != nil && node.Type == tree.File {
		// The host has moved a file of which the stage has a copy in use, and the overlay takes both names for that copy.
		return errors.Join(r.overlay.Cover(path, node), r.RefreshView())
	}
	return err
}
