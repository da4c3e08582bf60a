package versions

import (
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// MergeLimit is the size of the largest file at path that can be merged.
func MergeLimit(path string) int64 {
	if IsGitIndex(path) {
		return MaxGitIndex
	}
	return textdiff.MaxText
}

// MergeContents joins the host's and the sandbox's edits to one base, if they do not conflict.
func MergeContents(path string, base, host, staged []byte) (merged []byte, ok bool) {
	if IsGitIndex(path) {
		return gitrepo.MergeIndex(WholeGitIndex(nil, path, base), WholeGitIndex(nil, path, host), WholeGitIndex(nil, path, staged))
	}
	if IsReftable(path) || !textdiff.IsText(base) || !textdiff.IsText(host) || !textdiff.IsText(staged) {
		return nil, false
	}
	return textdiff.Merge(base, host, staged)
}

// MergeModes gives the host's mode the changes that the sandbox made to the base's.
func MergeModes(base, host, staged uint16) uint16 {
	changed := base ^ staged
	return host&^changed | staged&changed
}

// LoadForMerge returns the contents of each version, unless one is not stored, damaged, or too large to merge.
func LoadForMerge(from Reader, path string, sides ...Version) (contents [][]byte, ok bool) {
	for _, version := range sides {
		if version.Type != tree.File || version.Size > MergeLimit(path) || !version.InStore {
			return nil, false
		}
		data, err := from.Bytes(version)
		if err != nil {
			return nil, false
		}
		contents = append(contents, data)
	}
	return contents, true
}

// Merge stores and returns the version that has both sides' edits to base, if there is one.
func (s *Store) Merge(path string, base, host, staged Version) (merged Version, ok bool, err error) {
	if base.Type != tree.File || host.Type != tree.File || staged.Type != tree.File {
		return Version{}, false, nil
	}
	switch {
	case host.SameContents(base) || host.SameContents(staged):
		merged = staged
	case staged.SameContents(base) && s.Retain(host):
		merged = host
	default:
		sides, ok := LoadForMerge(s, path, base, host, staged)
		if !ok {
			return Version{}, false, nil
		}
		data, ok := MergeContents(path, sides[0], sides[1], sides[2])
		if !ok {
			return Version{}, false, nil
		}
		if merged, err = s.AddBytes(staged, path, data); err != nil {
			return Version{}, false, err
		}
	}
	if !merged.SameContents(staged) {
		merged.Modified = time.Now().UnixNano() // so that what was built from the file is out of date
	}
	merged.Mode = MergeModes(base.Mode, host.Mode, staged.Mode)
	merged.SameAs = staged.SameAs
	return merged, true, nil
}
