package workspace

import (
	"errors"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitmerge"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/hostmerge"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/viewlog"
)

// hostMerge puts into force, in the ledger and in the stage, the merges that packages hostmerge and gitmerge work out.
type hostMerge struct {
	*Workspace
	chosen      func(path string) bool
	onlyOutside bool // chosen takes nothing in the project

	// The ledger may be large, so it is gone through once, for these two lists of its paths.
	chosenPaths []string
	gitPaths    []string // those that may be of git's refs or objects
}

func (m hostMerge) run() (err error) {
	defer m.finish(&err)
	for path := range m.tracks(m.onlyOutside) {
		if m.chosen(path) {
			m.chosenPaths = append(m.chosenPaths, path)
		}
		if strings.Contains(path, "refs") || strings.Contains(path, "/objects/") {
			m.gitPaths = append(m.gitPaths, path)
		}
	}
	m.mergeRefs() // first, since a git index follows the host only if HEAD does
	merger := hostmerge.Merger{Ledger: m.Ledger, Host: m.Host, Judge: m.Judge}
	for _, track := range m.candidates() {
		onHost, edited := m.editedOnHost(track)
		if !edited || !merger.TakesHostEdits(track) {
			continue
		}
		merged, err := merger.Merge(track, onHost)
		err = errors.Join(err, m.Ledger.Store.Flush())
		if err == nil && len(merged) > 0 {
			err = m.adopt(merged)
		}
		if err != nil && !tree.Unreadable(err) && !errors.Is(err, tree.ErrTooLarge) {
			m.Notify("the sandbox does not see your edit to " + track.Path + " yet: " + err.Error())
		}
	}
	return errors.Join(m.replaceSplitIndexes(), m.hardLinks.restore())
}

// candidates lists, parents first, the chosen pending tracks whose base is a file that is known.
func (m hostMerge) candidates() (tracks []*ledger.Track) {
	for _, path := range m.chosenPaths {
		if track := m.Ledger.Tracks[path]; track.Pending() && track.Base.Type == tree.File && !track.Base.Unsure {
			tracks = append(tracks, track)
		}
	}
	slices.SortFunc(tracks, func(a, b *ledger.Track) int { return tree.Compare(a.Path, b.Path) })
	return tracks
}

func (m hostMerge) editedOnHost(track *ledger.Track) (onHost tree.Stat, edited bool) {
	onHost, _ = m.Host.Stat(track.Path)
	return onHost, onHost.Type == tree.File && onHost.Stamp != track.Base.Stamp
}

// adopt puts the merged tracks of one file into force. A live stage comes first: after a kill in between, the merged
// file is a write from the old base, which is harmless. The other way round, the old file would undo the host's edit.
func (m hostMerge) adopt(tracks []*ledger.Track) error {
	first, last := tracks[0], tracks[len(tracks)-1]
	shown := m.Ledger.Tracks[last.Path].Head()
	if !m.Stage.Live() || last.Head().Equal(shown) {
		return m.Ledger.ReplaceTracks(tracks)
	}
	err := m.replaceFile(last.Path, shown, last.Head())
	if errors.Is(err, errInUse) {
		m.Editor.Postpone(first.Path)
		return nil
	}
	if err != nil {
		return err
	}
	former := viewlog.Former{Base: m.Ledger.Tracks[first.Path].Base}
	if err := m.Ledger.ReplaceTracks(tracks); err != nil {
		return err
	}
	m.Views.AddFormer(first.Path, former)
	if len(tracks) > 1 { // the base of the file's first name is not that of its last
		m.Views.AddFormer(last.Path, viewlog.Former{Base: ledger.Base{Unsure: true}, MovedFrom: first.Path})
	}
	m.hardLinks.noteWritten(last.Head())
	staged, err := m.Stage.Stat(last.Path)
	m.Manifest.Set(last.Path, manifest.Entry{Held: manifest.Held{Version: last.Head()}, Staged: staged.Stamp, Hides: true, Racy: true})
	return err
}

// replaceFile gives a live stage another version of a file. It fails with errInUse unless the stage still has the shown one.
func (m hostMerge) replaceFile(path string, shown, next versions.Version) error {
	entry := m.Manifest.Get(path)
	staged, _ := m.Stage.Stat(path)
	if entry == nil || !entry.MatchesStage(staged) || !entry.Equal(shown) || m.backend.bypasses(path) {
		return errInUse
	}
	node, err := m.backend.pendingNode(path, next)
	if err != nil {
		return err
	}
	return m.Editor.guard(path, staged, func() error { return m.Editor.place(path, node) })
}

// mergeRefs shows the sandbox where the user has moved the refs that the sandbox has packed, and those in reftables.
func (m hostMerge) mergeRefs() {
	var packed []*ledger.Track
	for _, path := range m.gitPaths {
		if track := m.Ledger.Tracks[path]; gitmerge.IsPackedRefs(path) && track.Pending() {
			packed = append(packed, track)
		}
	}
	for _, track := range m.candidates() {
		// Both .git/refs and .git/reftable have this in their paths, which is a quick way to pass over most others.
		if !strings.Contains(track.Path, "/ref") {
			continue
		}
		if err := m.mergeRefFile(track); err != nil && !errors.Is(err, gitrepo.ErrLayout) { // a commit reports that
			m.Notify("the sandbox does not see your change to " + track.Path + " yet: " + err.Error())
		}
	}
	for _, dir := range gitmerge.RefilledDirs(&m.Ledger.History, m.Host, m.gitPaths) {
		if err := m.restoreDir(dir); err != nil {
			m.Notify("the sandbox does not see your changes in " + dir.Path + " yet: " + err.Error())
		}
	}
	for _, track := range packed {
		unpacked, err := gitmerge.UnpackContested(m.Ledger, m.Host, track, m.chosen)
		if err == nil {
			err = m.replaceTracks(unpacked)
		}
		if err != nil {
			m.Notify("the sandbox may see your refs in place of its own in " + track.Path + ": " + err.Error())
		}
	}
}

func (m hostMerge) mergeRefFile(track *ledger.Track) error {
	onHost, edited := m.editedOnHost(track)
	if !edited {
		return nil
	}
	if gitDir, isList := gitmerge.GitDirOfList(track.Path); isList {
		return m.mergeStack(gitDir, track, onHost)
	}
	if gitmerge.IsOnlyPacked(&m.Ledger.History, track) {
		return m.replaceTracks([]*ledger.Track{withoutChanges(track)})
	}
	return nil
}

// withoutChanges returns what takes a track out of the ledger, so that the host's version shows again.
func withoutChanges(track *ledger.Track) *ledger.Track {
	return track.With(ledger.Revision{Step: track.Revisions[0].Step, Version: track.Base.Version})
}

// restoreDir takes back the removal of a directory, and shows what the host has put into it.
func (m hostMerge) restoreDir(dir *ledger.Track) error {
	if err := m.Ledger.ReplaceTracks([]*ledger.Track{withoutChanges(dir)}); err != nil {
		return err
	}
	paths := []string{dir.Path}
	names, _ := m.Host.Names(dir.Path)
	for _, name := range names {
		if path := tree.Join(dir.Path, name); !m.isPending(path) {
			paths = append(paths, path)
		}
	}
	return m.materializeIfLive(paths)
}

func (m hostMerge) mergeStack(gitDir string, old *ledger.Track, onHost tree.Stat) error {
	list, tables, err := gitmerge.RebaseStack(m.Ledger, gitDir, old, onHost)
	if list == nil {
		return err
	}
	// The tables come first: until a list names them, they mean nothing.
	if err := m.replaceTracks(tables); err != nil {
		return err
	}
	if m.Stage.Live() && !m.isStackReady(list) {
		m.Editor.Postpone(list.Path)
	} else {
		err = m.adopt([]*ledger.Track{list})
	}
	if m.Editor.postponed[list.Path] {
		m.Editor.Postpone(tree.Join(gitDir, "index")) // it follows the host only if HEAD does
	}
	return err
}

// isStackReady reports whether a live stage has the tables of a list's latest version,
// and no git at work on them, which would go on to delete the tables that it has compacted.
func (m hostMerge) isStackReady(list *ledger.Track) bool {
	dir := tree.Parent(list.Path)
	names, _ := m.Stage.Files().Names(dir) // then the list itself could not be replaced either
	isLock := func(name string) bool {
		staged, _ := m.Stage.Stat(tree.Join(dir, name))
		return strings.HasSuffix(name, ".lock") && staged.Type == tree.File
	}
	isMissing := func(path string) bool {
		seen, _ := m.Stage.View().Stat(path)
		return seen.Type != tree.File
	}
	return !slices.ContainsFunc(names, isLock) && !slices.ContainsFunc(gitmerge.TablePaths(&m.Ledger.History, list.Path, list.Head()), isMissing)
}

// replaceTracks puts tracks into force in the ledger, and then in a live stage.
func (m hostMerge) replaceTracks(tracks []*ledger.Track) error {
	if len(tracks) == 0 {
		return nil
	}
	paths := make([]string, len(tracks))
	for i, track := range tracks {
		paths[i] = track.Path
	}
	if err := m.Ledger.ReplaceTracks(tracks); err != nil {
		return err
	}
	return m.materializeIfLive(paths)
}

func (m hostMerge) materializeIfLive(paths []string) error {
	if len(paths) == 0 || !m.Stage.Live() {
		return nil
	}
	return m.backend.materializePaths(paths)
}

// replaceSplitIndexes has a staged split index written again if the host has written its own.
// The entries of the two may be the same, but the host may have expired the shared file that the staged one needs.
func (m hostMerge) replaceSplitIndexes() error {
	var replaced []string
	for path, entry := range m.entries(m.onlyOutside) {
		if entry.GitIndexHash == 0 || !m.chosen(path) {
			continue
		}
		onHost, _ := m.Host.Stat(path)
		staged, _ := m.Stage.Stat(path)
		if onHost.Stamp == entry.Stamp || !entry.MatchesStage(staged) {
			continue
		}
		if data, err := tree.ReadFile(m.Stage.Files(), path, versions.MaxGitIndex); err == nil && gitrepo.IsSplitIndex(data) {
			entry.GitIndexHash, entry.Digest = 0, store.DigestOf(data) // so that it equals no whole index
			m.Manifest.Touch(path)
			replaced = append(replaced, path)
		}
	}
	return m.materializeIfLive(replaced)
}
