package history

import (
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// mergeContents joins the host's and the sandbox's edits to one base, if it can.
func mergeContents(path string, base, host, staged []byte) ([]byte, bool) {
	if isGitIndex(path) {
		return gitrepo.MergeIndex(wholeIndex(nil, path, base), wholeIndex(nil, path, host), wholeIndex(nil, path, staged))
	}
	if isInStack(path) || !textdiff.IsText(base) || !textdiff.IsText(host) || !textdiff.IsText(staged) {
		return nil, false
	}
	return textdiff.Merge(base, host, staged)
}

// MergeModes gives the host's mode the changes that the sandbox made to the base's.
func MergeModes(base, host, staged uint16) uint16 {
	changed := base ^ staged
	return host&^changed | staged&changed
}

// rebase gives versions that come from base the host's edits up to onto. One that cannot take them stays as it is, and Clashes.
func (s *Store) rebase(path string, links []Link, base, onto Version) (rebased []Link, err error) {
	for _, link := range links {
		version, ok := onto, link.Equal(onto) || link.Equal(base) && onto.Kept()
		if !ok && !link.Clashes {
			if version, ok, err = s.merged(path, base, onto, link.Version); err != nil {
				return nil, err
			}
		}
		if link.Clashes = !ok; ok && !link.Equal(version) {
			version.SameAs = link.SameAs
			link.Version = version
		}
		// The first link tells the ledger from which step on the chain is replaced.
		if len(rebased) == 0 || !link.identical(rebased[len(rebased)-1].Version) {
			rebased = append(rebased, link)
		}
	}
	return rebased, s.Flush()
}

// merged returns the version that has both sides' edits to base, if there is one.
func (s *Store) merged(path string, base, host, staged Version) (merged Version, ok bool, err error) {
	if base.Type != tree.File || host.Type != tree.File || staged.Type != tree.File {
		return Version{}, false, nil
	}
	switch merged = staged; {
	case host.SameContents(base) || host.SameContents(staged):
	case staged.SameContents(base) && host.Kept():
		merged = host
	default:
		sides, ok := s.mergeable(path, base, host, staged)
		if !ok {
			return Version{}, false, nil
		}
		data, ok := mergeContents(path, sides[0], sides[1], sides[2])
		if !ok {
			return Version{}, false, nil
		}
		merged, err = s.keepBytes(staged, path, data)
	}
	if !merged.SameContents(staged) {
		merged.Modified = now() // so that what was built from the file is out of date
	}
	merged.Mode, merged.SameAs = MergeModes(base.Mode, host.Mode, staged.Mode), staged.SameAs
	return merged, err == nil, err
}

// mergeable returns the contents of versions, unless one is missing, damaged or too large to merge.
func (s *Store) mergeable(path string, versions ...Version) (contents [][]byte, ok bool) {
	for _, version := range versions {
		if version.Type != tree.File || !version.Kept() || version.Size > textdiff.MaxText && !isGitIndex(path) {
			return nil, false
		}
		data, err := s.Bytes(version)
		if err != nil {
			return nil, false
		}
		contents = append(contents, data)
	}
	return contents, true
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
	track := r.Ledger.Tracks[change.Path]
	earlier, err := r.Ledger.Store.rebase(track.Path, track.Links, track.Base.Version, change.Base.Version)
	change.Links = append(earlier, change.Links...)
	return err
}
