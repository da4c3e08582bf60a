package history

import (
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// keepPackedMoves gives a file of its own to each ref that the sandbox has moved and packed, once the host has
// moved it too. git prefers a loose ref, so the host's would take the place of the sandbox's commits.
func (r *Recorder) keepPackedMoves(packed *Track, chosen func(path string) bool) error {
	var kept []*Track
	for name, value := range r.movedInPack(packed) {
		loose := Track{Path: tree.Join(tree.Parent(packed.Path), name), Class: packed.Class}
		earlier := r.Ledger.Tracks[loose.Path]
		if !chosen(loose.Path) || earlier.Differs() || earlier != nil && earlier.Base.Type != tree.Absent || !r.hostOverrides(packed.Path, name, value) {
			continue
		}
		version, err := r.Ledger.Store.KeepBytes(loose.Path, packed.Head().Mode, []byte(value+"\n"))
		if err != nil {
			return err
		}
		step := packed.Links[len(packed.Links)-1].Step
		if earlier != nil {
			step = max(step, earlier.Links[len(earlier.Links)-1].Step)
			loose.Links = slices.Clone(earlier.Links[:earlier.Count(step-1)])
		}
		loose.Links = append(loose.Links, Link{Step: step, Version: version})
		kept = append(kept, &loose)
	}
	if err := r.Ledger.Store.Flush(); err != nil {
		return err
	}
	return r.replaceAndShow(kept)
}

// movedInPack returns the refs to which a pending packed-refs gives a value that they did not have before.
func (r *Recorder) movedInPack(packed *Track) map[string]string {
	versions := []Version{packed.Head()}
	if packed.Base.Type != tree.Absent {
		versions = append(versions, packed.Base.Version)
	}
	contents, ok := r.Ledger.Store.mergeable(packed.Path, versions...)
	if !ok {
		return nil
	}
	moved, base := gitrepo.ParsePackedRefs(contents[0]), gitrepo.ParsePackedRefs(slices.Concat(contents[1:]...))
	maps.DeleteFunc(moved, func(name, value string) bool {
		return base[name] == value || r.Ledger.Checkout != nil && r.Ledger.Checkout.Refs[name] == value
	})
	return moved
}

// hostOverrides reports whether the host has a loose ref with another value, and has not packed this one itself.
func (r *Recorder) hostOverrides(packedPath, name, value string) bool {
	loose, err := readSmall(r.Host, tree.Join(tree.Parent(packedPath), name), textdiff.MaxText)
	if err != nil || strings.TrimSpace(string(loose)) == value {
		return false
	}
	packed, _ := readSmall(r.Host, packedPath, textdiff.MaxText) // there may be none
	return gitrepo.ParsePackedRefs(packed)[name] != value
}
