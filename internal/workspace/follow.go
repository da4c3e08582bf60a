package workspace

import (
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/tree"
)

// News is what the host has done since a live stage last followed it.
type News struct {
	// Changed are the paths that the host is known to have changed.
	Changed []string
	// Suspect, unless nil, chooses more paths to compare with the host, among those that are pending or staged.
	Suspect func(path string) bool
	// ProjectIsWatched says that Suspect chooses nothing in the project.
	ProjectIsWatched bool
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

// Follower brings the host's changes into the sandbox's view.
type Follower struct{ w *Workspace }

// digestedNews is News with the tests that follow from it.
type digestedNews struct {
	News
	named          map[string]bool // Changed, and the paths whose edits were postponed
	mayHaveChanged func(path string) bool
}

func (n *digestedNews) isSuspect(path string) bool {
	return (n.Everything || n.Suspect != nil && n.Suspect(path)) && n.mayHaveChanged(path)
}

// onlyOutside reports whether nothing in the project can have changed on the host.
func (n *digestedNews) onlyOutside() bool {
	return n.ProjectIsWatched && !n.Everything && len(n.named) == 0
}

func (n *digestedNews) namesDirAbove(path string) bool {
	for dir := tree.Parent(path); dir != "/"; dir = tree.Parent(dir) {
		if n.named[dir] {
			return true
		}
	}
	return false
}

// AddSuspects adds to a scope the paths that have to be recorded before any change of the host's can be followed.
// since is as in News.
func (f Follower) AddSuspects(scope *Scope, since int64) {
	w, mayHaveChanged := f.w, f.changedOnHostSince(since)
	for path, track := range w.Ledger.Tracks {
		if track.Base.Type == tree.File && track.Pending() {
			if onHost, _ := w.Host.Stat(path); onHost.Stamp != track.Base.Stamp && mayHaveChanged(path) {
				scope.Add(path, false)
			}
		}
	}
	if w.backend.showsHost() {
		for _, path := range w.HostCopies(mayHaveChanged) {
			scope.Add(path, false)
		}
	}
}

// Follow brings the host's changes into a live stage. It merges them into pending files, and shows them as they are elsewhere.
func (f Follower) Follow(news News) error {
	w, editor := f.w, f.w.Editor
	editor.watched, editor.inPlace = news.Watched, news.InPlace
	defer func() { editor.watched, editor.inPlace = nil, nil }()

	n := &digestedNews{News: news, named: map[string]bool{}, mayHaveChanged: f.changedOnHostSince(news.Since)}
	for _, path := range news.Changed {
		n.named[path] = true
		w.Stacks.Remember(path)
	}
	for path := range editor.postponed {
		if news.Recorded.Has(path) {
			n.named[path] = true
			delete(editor.postponed, path)
		}
	}
	chosen := func(path string) bool { return n.named[path] || n.isSuspect(path) }
	if err := (hostMerge{Workspace: w, chosen: chosen, onlyOutside: n.onlyOutside()}).run(); err != nil {
		return err
	}
	return w.backend.follow(n)
}

// pathsToCompare lists the paths at which the stage may be behind. A pending path is
// among them only if the stage could not be given its latest version earlier.
func (f Follower) pathsToCompare(n *digestedNews) []string {
	w := f.w
	paths := slices.DeleteFunc(slices.Collect(maps.Keys(n.named)), func(path string) bool {
		track, entry := w.Ledger.Tracks[path], w.Manifest.Get(path)
		return track.Pending() && entry != nil && entry.Equal(track.Head()) && !w.backend.exposesDeleted(track)
	})
	if n.Everything || n.Suspect != nil {
		paths = append(paths, w.hostCopies(n.onlyOutside(), n.isSuspect)...)
	}
	return paths
}

// changedOnHostSince returns a test of whether the host may have changed a path since a moment.
// A removal or a move shows only in the time of a directory above the path.
func (f Follower) changedOnHostSince(moment int64) func(path string) bool {
	if moment == 0 {
		return func(string) bool { return true }
	}
	known := map[string]bool{}
	var changed func(path string) bool
	changed = func(path string) bool {
		if answer, ok := known[path]; ok {
			return answer
		}
		stat, _ := f.w.Host.Stat(path)
		isTop := path == f.w.Policy.Root || path == f.w.Policy.Home || path == "/"
		known[path] = stat.StatusChange >= moment || !isTop && changed(tree.Parent(path))
		return known[path]
	}
	return changed
}

// MergeHostEdits gives the chosen pending files the edits that the host has made to them.
// A live stage gets the merged files at once. For an idle one, Materialize or Copy.Mirror must follow.
func (f Follower) MergeHostEdits(chosen func(path string) bool) error {
	return hostMerge{Workspace: f.w, chosen: chosen}.run()
}

// FollowMovedDirs prepares a live stage for the directories that the host has moved, removed or replaced.
// It returns more paths that Follow must look at.
func (f Follower) FollowMovedDirs(news News) (more []string, err error) {
	defer f.w.finish(&err)
	return f.w.backend.followMovedDirs(news)
}

// HasStaleDirs reports whether a live sandbox still sees a directory that the host has removed or
// replaced. Refreshing its mounts ends that, once no process is in the directory.
func (f Follower) HasStaleDirs() bool {
	defer f.w.Stage.Finish() //nolint:errcheck // it has opened no directory up, so there are no modes to put back
	return f.w.backend.hasStaleDirs()
}
