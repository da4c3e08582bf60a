package workspace

import (
	"errors"
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// movedDirs deals with the directories that the host moves or removes under a live overlay,
// which keeps to the directory that it first found for as long as a process uses that.
type movedDirs struct {
	o     *Overlay
	stale map[string]bool
}

func (m movedDirs) follow(news News) (more []string, err error) {
	o, changed := m.o, news.Changed
	for _, dir := range m.refused(news) {
		err = errors.Join(err, o.Editor.explain(dir, m.cover(dir)))
		more = append(append(more, dir), m.pathsBelow(dir)...)
	}
	for _, path := range changed {
		if o.Views.HostEdit(path).Removed != 0 && o.Policy.StagesDir(path) && o.Layer.ListsWrongly(path) {
			m.stale[path] = true
			more = append(more, m.pathsBelow(path)...)
		}
	}
	return more, err
}

// refused lists the topmost directories that the overlay has come to refuse.
func (m movedDirs) refused(news News) (dirs []string) {
	o := m.o
	suspects := slices.DeleteFunc(slices.Clone(news.Changed), func(path string) bool { return o.Views.HostEdit(path).Contents == 0 })
	if news.Everything { // the watcher may have missed the move
		for path, entry := range o.Manifest.All() {
			if entry.Type == tree.Dir && !entry.Hides && o.Layer.Refuses(path) {
				suspects = append(suspects, path)
			}
		}
	}
	slices.SortFunc(suspects, tree.Compare)
	walked := ""
	for _, path := range suspects {
		if (walked == "" || !tree.Within(path, walked)) && o.Policy.StagesDir(path) {
			walked = path
			dirs = append(dirs, o.Layer.Refused(path)...)
		}
	}
	return dirs
}

// cover gives the stage a directory of its own where the overlay refuses to look the host's up.
func (m movedDirs) cover(dir string) error {
	o := m.o
	onHost, err := o.Host.Stat(dir)
	if err != nil || !o.Policy.StagesDir(dir) {
		return err
	}
	entry, wasStaged := manifest.Entry{Held: manifest.Held{Version: versions.Outline(onHost), Stamp: onHost.Stamp}}, false
	if listed := o.Manifest.Get(dir); listed != nil && listed.Type == tree.Dir {
		entry, wasStaged = *listed, true
	}
	hiding := entry
	hiding.Hides = true
	// The manifest goes first: after a kill, the files that are not copied yet would read as deleted.
	o.Manifest.Set(dir, hiding)
	err = o.SaveProgress()
	if err == nil {
		err = o.Layer.Cover(dir, tree.Node{Type: tree.Dir, Mode: onHost.Mode})
	}
	if err != nil && wasStaged {
		o.Manifest.Set(dir, entry)
	} else if err != nil {
		o.Manifest.Remove(dir)
	}
	return err
}

// pathsBelow lists all that the host or the sandbox has below a directory.
func (m movedDirs) pathsBelow(dir string) (paths []string) {
	onHost, _ := m.o.Host.Names(dir) // either may have none
	seen, _ := m.o.Stage.View().Names(dir)
	names := slices.Concat(onHost, seen)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		path := tree.Join(dir, name)
		paths = append(append(paths, path), m.pathsBelow(path)...)
	}
	return paths
}

func (m movedDirs) anyStale() bool {
	maps.DeleteFunc(m.stale, func(dir string, _ bool) bool { return !m.o.Layer.ListsWrongly(dir) })
	return len(m.stale) > 0
}
