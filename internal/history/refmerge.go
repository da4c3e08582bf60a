package history

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// A ref that the sandbox has not moved follows the host by itself while it has a file of its own.
// This file does the same for the refs that the sandbox has packed, and for those in tables.

// mergeHostRefs shows the sandbox where the user has moved such refs.
func (r *Recorder) mergeHostRefs(chosen func(path string) bool) {
	var tracks, packed []*Track
	for path, track := range r.Ledger.Tracks {
		if strings.HasSuffix(path, "/packed-refs") && track.Differs() && movesRefs(track) {
			packed = append(packed, track)
		}
		if track.Base.Type == tree.File && !track.Base.Unsure && strings.Contains(path, "/ref") && track.Differs() && chosen(path) {
			tracks = append(tracks, track)
		}
	}
	for _, track := range tracks {
		onHost, _ := r.Host.Stat(track.Path)
		if onHost.Type != tree.File || onHost.Stamp == track.Base.Stamp {
			continue
		}
		var err error
		if gitDir, isList := gitDirOfList(track.Path); isList {
			err = r.mergeHostStack(gitDir, track, onHost)
		} else if r.isOnlyPacked(track) {
			err = r.replaceAndShow([]*Track{{track.Path, track.Class, track.Risk, track.Base, []Link{{Step: track.Links[0].Step, Version: track.Base.Version}}}})
		}
		if err != nil && !errors.Is(err, gitrepo.ErrLayout) { // a commit reports that
			r.Notify("the sandbox does not see your change to " + track.Path + " yet: " + err.Error())
		}
	}
	for _, track := range packed {
		if err := r.keepPackedMoves(track, chosen); err != nil {
			r.Notify("the sandbox may see your refs in place of its own in " + track.Path + ": " + err.Error())
		}
	}
}

// isOnlyPacked reports whether a track is a loose ref that the sandbox has only ever moved into packed-refs.
func (r *Recorder) isOnlyPacked(track *Track) bool {
	_, rel, _ := gitrepo.Split(track.Path)
	name := gitrepo.RefName(rel)
	packed := r.Ledger.Tracks[strings.TrimSuffix(track.Path, name)+"packed-refs"]
	if name == "" || packed == nil || len(track.Links) > 1 || track.Head().Type != tree.Absent {
		return false
	}
	for _, link := range packed.Links[max(packed.Count(track.Links[0].Step)-1, 0):] {
		sides, ok := r.Ledger.Store.mergeable(track.Path, track.Base.Version, link.Version)
		if !ok || gitrepo.ParsePackedRefs(sides[1])[name] != strings.TrimSpace(string(sides[0])) {
			return false
		}
	}
	return true
}

// replaceAndShow puts tracks into force, in a live stage too.
func (r *Recorder) replaceAndShow(tracks []*Track) error {
	if len(tracks) == 0 {
		return nil
	}
	paths := make([]string, len(tracks))
	for i, track := range tracks {
		paths[i] = track.Path
	}
	if err := r.Ledger.replaceTracks(tracks); err != nil {
		return err
	}
	return r.showIfLive(paths)
}

// showIfLive brings some paths of a live stage up to date. For an idle one, Show or Mirror must follow.
func (r *Recorder) showIfLive(paths []string) error {
	if len(paths) == 0 || !r.Stage.Live() {
		return nil
	} else if r.copy != nil {
		return r.rewriteCopy(paths, nil)
	}
	return r.show(paths)
}

// mergeHostStack makes each pending version of a stack the host's present one, with one more table for
// the sandbox's changes. If both sides have moved a ref, the sandbox keeps the stack that it has.
func (r *Recorder) mergeHostStack(gitDir string, list *Track, onHost tree.Stat) error {
	host, err := gitrepo.ReadStack(gitDir)
	if err != nil || len(host.Files) == 0 || list.Head().Type != tree.File || digestOf(reftable.List(host.Files)) == list.Base.Digest {
		return err
	}
	stacks := make([][]reftable.File, len(list.Links))
	for i, link := range slices.Backward(list.Links) {
		if stacks[i] = r.Ledger.mergedStack(host, list, link.Step); stacks[len(stacks)-1] == nil {
			return nil
		}
	}
	merged, tables, err := r.Ledger.tracksOfStacks(list, host.Files, stacks)
	if err != nil {
		return err
	}
	merged.Base.Mode, merged.Base.Stamp = onHost.Mode, onHost.Stamp
	// The tables come first: until a list names them, they mean nothing.
	if err := r.replaceAndShow(tables); err != nil {
		return err
	}
	if r.Stage.Live() && !r.isStackReady(merged) {
		r.postponed[list.Path] = true
	} else {
		err = r.adoptMerged([]*Track{merged})
	}
	if r.postponed[list.Path] {
		r.postponed[tree.Join(gitDir, "index")] = true // it follows only with HEAD
	}
	return err
}

// isStackReady reports whether a live stage has the tables of a list's latest version,
// and no git at work on them, which would go on to delete those that it has compacted.
func (r *Recorder) isStackReady(list *Track) bool {
	names, _ := r.Stage.Files().Names(tree.Parent(list.Path)) // the list itself could not be replaced either
	isLock := func(name string) bool {
		staged, _ := r.Stage.Stat(tree.Join(tree.Parent(list.Path), name))
		return strings.HasSuffix(name, ".lock") && staged.Type == tree.File
	}
	return !slices.ContainsFunc(names, isLock) && !slices.ContainsFunc(r.Ledger.tablePaths(list.Path, list.Head()), func(path string) bool {
		seen, _ := r.Stage.View().Stat(path)
		return seen.Type != tree.File
	})
}

// mergedStack gives the host's tables with the sandbox's changes up to a step, or nil if they do not merge.
func (l *Ledger) mergedStack(host *reftable.Stack, list *Track, step int) []reftable.File {
	edit := StackEdit{Host: host}
	if err := l.readSides(&edit, list, step); err != nil || edit.Unsure || list.At(step).Type != tree.File {
		return nil
	}
	contents, conflict := reftable.Merge(edit.Started, edit.Now, edit.Staged)
	if conflict != "" {
		return nil
	}
	files, err := host.Extend(contents, host.IDSize())
	if err != nil {
		return nil
	}
	return files
}

// tracksOfStacks stores a base and a stack for each link of a list, and gives the tracks that hold them.
// A link without a stack stays as it is, and Clashes.
func (l *Ledger) tracksOfStacks(old *Track, base []reftable.File, stacks [][]reftable.File) (list *Track, tables []*Track, err error) {
	keep := func(path string, data []byte) Version {
		version, failure := l.Store.KeepBytes(path, old.Head().Mode, data)
		err = errors.Join(err, failure)
		return version
	}
	list = &Track{old.Path, old.Class, old.Risk, Base{Version: keep(old.Path, reftable.List(base))}, slices.Clone(old.Links)}
	byPath := map[string]*Track{}
	for i, files := range stacks {
		if list.Links[i].Clashes = files == nil; files != nil {
			list.Links[i].Version = keep(list.Path, reftable.List(files))
		}
		for _, file := range slices.Concat(base, files) {
			path := tree.Join(tree.Parent(list.Path), file.Name)
			known := l.Tracks[path]
			if isPinned := known.Differs() && len(known.Links) == 1 && known.At(list.Links[i].Step).Type == tree.File && known.Head().Type == tree.File; !isPinned && byPath[path] == nil {
				byPath[path] = &Track{Path: path, Class: list.Class, Links: []Link{{Step: list.Links[i].Step, Version: keep(path, file.Data)}}}
			}
		}
	}
	return list, slices.Collect(maps.Values(byPath)), errors.Join(err, l.Store.Flush())
}

// tablesShowHostsHead reports whether the sandbox's tables have HEAD where the host's have it.
func (l *Ledger) tablesShowHostsHead(repo *gitrepo.Repo, now gitrepo.State) bool {
	own, ownErr := l.StackEdit(repo.GitDir, l.LastStep)
	common, err := l.StackEdit(repo.CommonDir, l.LastStep)
	staged := now.WithTables(own.Staged.View(), common.Staged.View())
	return ownErr == nil && err == nil && staged.Head == now.Head && staged.Commit == now.Commit
}

// PostponedRefs lists the files with refs, and the git indexes, that have yet to follow the host.
func (r *Recorder) PostponedRefs() (paths []string) {
	for path := range r.postponed {
		if holdsRefs(path) || isGitIndex(path) {
			paths = append(paths, path)
		}
	}
	return paths
}
