package history

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// MergeHostEdits gives the chosen pending files the edits that the host has made to them, so that the
// sandbox works on what a commit would write. A file whose edits clash stays as it is, and is a conflict.
// A live stage gets the merged files at once; for an idle one, Show or Mirror must follow.
func (r *Recorder) MergeHostEdits(chosen func(path string) bool) (err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	r.mergeHostRefs(chosen) // first, since an index follows only with its HEAD
	var edited []*Track
	for path, track := range r.Ledger.Tracks {
		if track.Base.Type == tree.File && !track.Base.Unsure && chosen(path) && track.Differs() {
			edited = append(edited, track)
		}
	}
	slices.SortFunc(edited, func(a, b *Track) int { return tree.Compare(a.Path, b.Path) })
	for _, track := range edited {
		onHost, _ := r.Host.Stat(track.Path)
		if onHost.Type != tree.File || onHost.Stamp == track.Base.Stamp || !r.takesHostEdits(track) {
			continue
		}
		merged, err := r.mergeHostEdit(track, onHost)
		if err = errors.Join(err, r.Ledger.Store.Flush()); err == nil && len(merged) > 0 {
			err = r.adoptMerged(merged)
		}
		if err != nil && !unreadable(err) && !errors.Is(err, errTooLarge) {
			r.Notify("the sandbox does not see your edit to " + track.Path + " yet: " + err.Error())
		}
	}
	return errors.Join(r.replaceSplitIndexes(chosen), r.linkNames())
}

// takesHostEdits reports whether the host's edits to a pending path are for the sandbox to see.
func (r *Recorder) takesHostEdits(track *Track) bool {
	if _, _, internal := gitrepo.Split(track.Path); internal {
		return isGitIndex(track.Path) && r.headFollowsHost(tree.Parent(track.Path))
	}
	// An agent's settings hold routine keys that the pending version lacks.
	_, isSettings := agent.SettingsFiles(r.Policy)[track.Path]
	return !isSettings && !track.ClashesAt(r.Ledger.LastStep) && !slices.Contains(r.Policy.Exempt, track.Path) &&
		r.Policy.Decide(policy.OpRead, policy.Target{Path: track.Path}).Decision != policy.Denied
}

// headFollowsHost reports whether the sandbox sees the user's commits in a repository.
// If it saw them through an index from before them, its next commit would revert them.
func (r *Recorder) headFollowsHost(gitDir string) bool {
	repo := gitrepo.Repo{GitDir: gitDir, CommonDir: gitDir}
	if common, name := tree.Split(tree.Parent(gitDir)); name == "worktrees" && filepath.Base(gitDir) != ".git" {
		repo.CommonDir = common
	}
	state, err := repo.State()
	if state.InTables() {
		return r.Ledger.tablesShowHostsHead(&repo, state)
	}
	return err == nil && !r.Ledger.Tracks[tree.Join(gitDir, "HEAD")].Differs() &&
		(state.Head == "" || !r.Ledger.Tracks[tree.Join(repo.CommonDir, state.Head)].Differs())
}

// mergeHostEdit returns the tracks that take the host's edit to a file, as they would then be.
// Those are its own, and one for each name that the sandbox moved it to; the last has the file now.
func (r *Recorder) mergeHostEdit(track *Track, onHost tree.Stat) ([]*Track, error) {
	store, base := r.Ledger.Store, track.Base.Version
	names := r.Ledger.Renames(track, r.Ledger.LastStep)
	if len(names) == 0 {
		return nil, nil
	}
	last := names[len(names)-1].Track
	if inTheWay, _ := r.Host.Stat(last.Path); last != track && inTheWay.Type != tree.Absent {
		return nil, nil
	}
	limit := int64(textdiff.MaxText)
	if isGitIndex(track.Path) {
		limit = LargestIndex
	}
	data, err := readSmall(r.Host, track.Path, limit)
	if err != nil {
		return nil, err
	}
	data = wholeIndex(nil, track.Path, data)
	hosts := versionOf(Outline(onHost), track.Path, data)
	if hosts.Equal(base) || hosts.Equal(last.Head()) && !isGitIndex(track.Path) {
		return nil, nil
	}
	outcome := store.tryMerge(track.Path, base, hosts, data, last.Head())
	if outcome == clashes && isGitIndex(track.Path) {
		// The sandbox goes on with the old index, so this stays a conflict even if a later version would merge.
		return []*Track{track.withUnsureBase()}, nil
	} else if outcome == clashes || outcome == overlaps && last != track {
		return nil, nil
	}
	if hosts, err = store.keepBytes(hosts, track.Path, data); err != nil {
		return nil, err
	} else if err := store.Flush(); err != nil {
		return nil, err
	}
	if outcome == overlaps || last == track && r.committedWithout(track, onHost) {
		return r.mergeIntoHead(track, hosts)
	}
	return r.rebaseNames(names, Base{Version: hosts, Stamp: onHost.Stamp})
}

// committedWithout reports whether the sandbox may have made a git commit on top of one that has the host's edit to a file.
func (r *Recorder) committedWithout(edited *Track, onHost tree.Stat) bool {
	return !isGitIndex(edited.Path) && r.anyDiffers(func(t *Track) bool { return t.Base.Stamp.StatusChange >= onHost.StatusChange && movesRefs(t) })
}

// mergeIntoHead gives only the latest version the host's edit, and leaves the base. If the host has made some
// of the sandbox's edits too, perhaps only to try them, those are then still pending when the user takes them
// out again. And if a git commit lacks the host's edit, the old base lets escrow's commit notice that.
func (r *Recorder) mergeIntoHead(track *Track, hosts Version) ([]*Track, error) {
	merged := *track
	merged.Links = slices.Clone(track.Links)
	head := &merged.Links[len(merged.Links)-1]
	version, ok, err := r.Ledger.Store.merged(track.Path, track.Base.Version, hosts, head.Version)
	if !ok || version.Equal(head.Version) {
		return nil, err
	}
	head.Version = version
	return []*Track{&merged}, err
}

// moveBaseOn gives a change the host's version as its base, if it alters edits that both sides had made.
// From the old base, a merge would bring those edits back, or take them for a conflict.
func (r *Recorder) moveBaseOn(change *Track) (moved bool) {
	store, track := r.Ledger.Store, r.Ledger.Tracks[change.Path]
	if !track.Differs() || change.Base != track.Base || track.Base.Unsure || track.Head().Type != tree.File || isGitIndex(track.Path) || !r.takesHostEdits(track) {
		return false
	}
	onHost, _ := r.Host.Stat(track.Path)
	data, err := readSmall(r.Host, track.Path, textdiff.MaxText)
	hosts := versionOf(Outline(onHost), track.Path, data)
	if err != nil || store.tryMerge(track.Path, track.Base.Version, hosts, data, track.Head()) != overlaps {
		return false
	}
	if hosts, err = store.keepBytes(hosts, track.Path, data); errors.Join(err, store.Flush()) != nil {
		return false
	}
	hasHostsEdits := func(version Version) bool {
		merged, ok, _ := store.merged(track.Path, track.Base.Version, hosts, version)
		return ok && merged.Equal(version)
	}
	if !hasHostsEdits(track.Head()) || hasHostsEdits(change.Head()) {
		return false
	}
	change.Base = Base{Version: hosts, Stamp: onHost.Stamp}
	return true
}

// rebaseNames moves a file's pending versions, under each of its names, onto a newer base.
func (r *Recorder) rebaseNames(names []Name, onto Base) (tracks []*Track, err error) {
	old := names[0].Track.Base.Version
	for i, name := range names {
		rebased := *name.Track
		first := rebased.Count(name.Since - 1)
		end := len(rebased.Links)
		if i < len(names)-1 {
			end-- // the deletion by which it moved on
		}
		links, err := r.Ledger.Store.rebase(rebased.Path, rebased.Links[first:end], old, onto.Version)
		if err != nil {
			return nil, err
		}
		if rebased.Links = slices.Concat(rebased.Links[:first], links, rebased.Links[end:]); i == 0 {
			rebased.Base = onto
		}
		tracks = append(tracks, &rebased)
	}
	return tracks, nil
}

// adoptMerged puts merged tracks into force. A live stage comes first: after a kill in between, the merged
// file is a write from the old base, which is harmless. The other way round, the old file would undo the host's edit.
func (r *Recorder) adoptMerged(tracks []*Track) error {
	last := tracks[len(tracks)-1]
	shown := r.Ledger.Tracks[last.Path]
	if !r.Stage.Live() || last.Head().Equal(shown.Head()) {
		return r.Ledger.replaceTracks(tracks)
	}
	entry := r.index.entries[last.Path]
	staged, _ := r.Stage.Stat(last.Path)
	if entry == nil || !entry.describes(staged) || !entry.Equal(shown.Head()) || r.overlay != nil && r.overlay.Bypassed(last.Path) {
		r.postponed[tracks[0].Path] = true
		return nil
	}
	node, err := r.pendingNode(last.Path, last.Head())
	if err == nil {
		err = r.editStage(last.Path, staged, func() error { return r.place(last.Path, node) })
	}
	if errors.Is(err, errInUse) {
		r.postponed[tracks[0].Path] = true
		return nil
	} else if err != nil {
		return err
	}
	former := formerBase{Base: r.Ledger.Tracks[tracks[0].Path].Base}
	if err := r.Ledger.replaceTracks(tracks); err != nil {
		return err
	}
	r.addFormerBase(tracks[0].Path, former)
	if len(tracks) > 1 { // the base of the file's first name is not this one's
		r.addFormerBase(last.Path, formerBase{Base: Base{Unsure: true}, movedFrom: tracks[0].Path})
	}
	r.unlinked = r.unlinked || last.Head().SameAs != ""
	staged, err = r.Stage.Stat(last.Path)
	r.index.set(last.Path, held{Base: Base{Version: last.Head()}, staged: staged.Stamp, hides: true, racy: true})
	return err
}

// How the host's edit to a file stands to the sandbox's.
type mergeOutcome uint8

const (
	clashes  mergeOutcome = iota
	apart                 // they merge
	overlaps              // they merge, and some edits were made on both sides
)

// tryMerge stores nothing. data is the contents of hosts.
func (s *Store) tryMerge(path string, base, hosts Version, data []byte, staged Version) mergeOutcome {
	if base.Mode != hosts.Mode && hosts.Mode == staged.Mode || !base.SameContents(hosts) && hosts.SameContents(staged) && !isGitIndex(path) {
		return overlaps
	} else if base.SameContents(hosts) || base.SameContents(staged) {
		return apart
	}
	sides, ok := s.mergeable(path, base, staged)
	if !ok {
		return clashes
	}
	merged, ok := mergeContents(path, sides[0], data, sides[1])
	if !ok {
		return clashes
	} else if isGitIndex(path) {
		return apart
	}
	// Taking the host's edit out again must give the sandbox's version back.
	if back, ok := mergeContents(path, data, sides[0], merged); !ok || !bytes.Equal(back, sides[1]) {
		return overlaps
	}
	return apart
}

func isGitLock(path string) bool {
	_, _, internal := gitrepo.Split(path)
	return internal && strings.HasSuffix(path, ".lock")
}
