package gitmerge

import (
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

const packedRefsName = "packed-refs"

// IsPackedRefs reports whether path is a repository's packed-refs.
func IsPackedRefs(path string) bool {
	return strings.HasSuffix(path, "/"+packedRefsName) && gitrepo.PartAt(path) == gitrepo.PackedRefs
}

// IsOnlyPacked reports whether a track is a loose ref that the sandbox has moved into packed-refs, and never changed.
func IsOnlyPacked(history *ledger.History, loose *ledger.Track) bool {
	_, rel, _ := gitrepo.Split(loose.Path)
	name := gitrepo.RefName(rel)
	packed := history.Tracks[strings.TrimSuffix(loose.Path, name)+packedRefsName]
	if name == "" || packed == nil || len(loose.Revisions) > 1 || loose.Head().Type != tree.Absent {
		return false
	}
	first := max(packed.CountUpTo(loose.Last().Step)-1, 0)
	for _, revision := range packed.Revisions[first:] {
		sides, ok := versions.LoadForMerge(history.Contents, loose.Path, loose.Base.Version, revision.Version)
		if !ok || gitrepo.ParsePackedRefs(sides[1])[name] != strings.TrimSpace(string(sides[0])) {
			return false
		}
	}
	return true
}

// UnpackContested gives a file of its own to each chosen ref that the sandbox has moved and packed, and that the
// host has moved too. git prefers a loose ref, so the host's would otherwise take the place of the sandbox's commits.
func UnpackContested(l *ledger.Ledger, host tree.Reader, packed *ledger.Track, chosen func(path string) bool) ([]*ledger.Track, error) {
	var unpacked []*ledger.Track
	for name, value := range movedInPack(&l.History, packed) {
		loose := &ledger.Track{Path: tree.Join(tree.Parent(packed.Path), name), Class: packed.Class}
		earlier := l.Tracks[loose.Path]
		hasOwnHistory := earlier.Pending() || earlier != nil && earlier.Base.Type != tree.Absent
		if !chosen(loose.Path) || hasOwnHistory || !hostOverrides(host, packed.Path, name, value) {
			continue
		}
		version, err := l.Store.AddFile(loose.Path, packed.Head().Mode, []byte(value+"\n"))
		if err != nil {
			return nil, err
		}
		step := packed.Last().Step
		if earlier != nil {
			step = max(step, earlier.Last().Step)
			loose.Revisions = slices.Clone(earlier.Revisions[:earlier.CountUpTo(step-1)])
		}
		loose.Revisions = append(loose.Revisions, ledger.Revision{Step: step, Version: version})
		unpacked = append(unpacked, loose)
	}
	return unpacked, l.Store.Flush()
}

// movedInPack returns the refs to which a pending packed-refs gives a value that they did not have before.
func movedInPack(history *ledger.History, packed *ledger.Track) map[string]string {
	sides := []versions.Version{packed.Head()}
	if packed.Base.Type != tree.Absent {
		sides = append(sides, packed.Base.Version)
	}
	contents, ok := versions.LoadForMerge(history.Contents, packed.Path, sides...)
	if !ok {
		return nil
	}
	moved := gitrepo.ParsePackedRefs(contents[0])
	base := gitrepo.ParsePackedRefs(slices.Concat(contents[1:]...))
	maps.DeleteFunc(moved, func(name, value string) bool {
		return base[name] == value || history.Checkout != nil && history.Checkout.Refs[name] == value
	})
	return moved
}

// hostOverrides reports whether the host has a loose ref with another value, and has not packed this value itself.
func hostOverrides(host tree.Reader, packedPath, name, value string) bool {
	loose, err := tree.ReadFile(host, tree.Join(tree.Parent(packedPath), name), textdiff.MaxText)
	if err != nil || strings.TrimSpace(string(loose)) == value {
		return false
	}
	packed, _ := tree.ReadFile(host, packedPath, textdiff.MaxText) // there may be none
	return gitrepo.ParsePackedRefs(packed)[name] != value
}
