package history

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// mergeContents joins the host's and the sandbox's edits to one base, if it can.
func mergeContents(path string, base, host, staged []byte) ([]byte, bool) {
	if isGitIndex(path) {
		return gitrepo.MergeIndex(base, host, staged)
	}
	if !textdiff.IsText(base) || !textdiff.IsText(host) || !textdiff.IsText(staged) {
		return nil, false
	}
	return textdiff.Merge(base, host, staged)
}

// rebase gives a track's versions the host's edits up to onto. One that cannot take them stays as it is, and Clashes.
func (s *Store) rebase(track *Track, onto Version) (links []Link, err error) {
	for _, link := range track.Links {
		version, ok := onto, link.Equal(onto) || link.Equal(track.Base.Version)
		if !ok && !link.Clashes {
			if version, ok, err = s.merged(track, onto, link.Version); err != nil {
				return nil, err
			}
		}
		if link.Clashes = !ok; ok {
			link.Version = version
		}
		// The first link tells the ledger from which step on the chain is replaced.
		if len(links) == 0 || !link.Equal(links[len(links)-1].Version) {
			links = append(links, link)
		}
	}
	return links, s.Flush()
}

func (s *Store) merged(track *Track, host, staged Version) (_ Version, ok bool, err error) {
	var sides [3][]byte
	for i, version := range []Version{track.Base.Version, host, staged} {
		if version.Type != tree.File || !version.Kept() || version.Size > textdiff.MaxText && !isGitIndex(track.Path) {
			return Version{}, false, nil
		}
		if sides[i], err = s.Bytes(version); err != nil {
			return Version{}, false, nil //nolint:nilerr // a damaged version is one that cannot be merged
		}
	}
	data, ok := mergeContents(track.Path, sides[0], sides[1], sides[2])
	if !ok {
		return Version{}, false, nil
	}
	if staged.Mode == track.Base.Mode {
		staged.Mode = host.Mode
	}
	staged, err = s.keepBytes(staged, track.Path, data)
	return staged, err == nil, err
}

// movedOn reports whether a chain that had come back to its base must start again from what the
// sandbox has seen of the host since. Against the old base, the host's edit would count as the sandbox's.
func (o *observer) movedOn(track *Track, started *Base, onHost tree.Stat) bool {
	unread := func() bool { return started.HasContents() && started.Digest == Digest{} }
	if unread() && started.Stamp == onHost.Stamp && started.Stamp != track.Base.Stamp {
		if read, err := Read(o.host, track.Path, onHost); err == nil {
			started.Version = read
		}
	}
	return !started.Unsure && !unread() && !started.Equal(track.Base.Version)
}

// restart puts the track's earlier versions before a change that has a new base.
func (r *Recorder) restart(change *Track) error {
	earlier, err := r.Ledger.Store.rebase(r.Ledger.Tracks[change.Path], change.Base.Version)
	change.Links = append(earlier, change.Links...)
	return err
}

// RebaseIndex brings what the user has added or committed into the sandbox's
// pending git indexes, and reports whether Show has work to do. A sandbox that sees the
// user's new commit through an index from before it would revert that commit with its next.
func (r *Recorder) RebaseIndex() (rebased bool, err error) {
	var behind []*Track
	for path, track := range r.Ledger.Tracks {
		if strings.HasSuffix(path, "/index") && r.indexBehindHost(track) {
			behind = append(behind, track)
		}
	}
	for _, track := range behind {
		err = errors.Join(err, r.rebaseIndex(track))
	}
	return len(behind) > 0, err
}

func (r *Recorder) rebaseIndex(track *Track) error {
	store := r.Ledger.Store
	onHost, _ := r.Host.Stat(track.Path)
	hosts, err := store.Keep(r.Host, track.Path, onHost)
	if err = errors.Join(err, store.Flush()); err != nil {
		return err
	}
	links, err := store.rebase(track, hosts)
	if err != nil {
		return err
	}
	rebased := &Track{track.Path, track.Class, track.Risk, Base{Version: hosts, Stamp: onHost.Stamp}, links}
	if links[len(links)-1].Clashes {
		// The sandbox goes on with the old index, so this stays a conflict even if a later version would merge.
		rebased.Base, rebased.Links = track.Base, slices.Clone(track.Links)
		rebased.Base.Unsure = true
	}
	return r.Ledger.add(r.Ledger.Steps[links[0].Step], []*Track{rebased}, nil)
}

// indexBehindHost reports whether a track is a git index that both sides have
// changed, in a repository where the sandbox's HEAD is still the host's.
func (r *Recorder) indexBehindHost(track *Track) bool {
	tracks, gitDir := r.Ledger.Tracks, tree.Parent(track.Path)
	if !track.Differs() || track.Base.Unsure || track.Base.Type != tree.File || tracks[tree.Join(gitDir, "HEAD")].Differs() {
		return false
	}
	onHost, _ := r.Host.Stat(track.Path)
	if onHost.Type != tree.File || onHost.Stamp == track.Base.Stamp {
		return false
	}
	if hosts, err := Read(r.Host, track.Path, onHost); err != nil || hosts.Equal(track.Base.Version) {
		return false
	}
	repo := gitrepo.Repo{GitDir: gitDir, CommonDir: gitDir}
	if common, name := tree.Split(tree.Parent(gitDir)); name == "worktrees" && filepath.Base(gitDir) != ".git" {
		repo.CommonDir = common
	}
	if state, err := repo.State(); err != nil || state.Head != "" && tracks[tree.Join(repo.CommonDir, state.Head)].Differs() {
		return false
	}
	if !r.Stage.Live() {
		return true
	}
	// One that was written since the recording is left to the next.
	entry := r.index.entries[track.Path]
	staged, _ := r.Stage.Stat(track.Path)
	return entry != nil && entry.describes(staged)
}
