package hostmerge

import (
	"errors"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// mergeStandIn is Merge for a pending stand-in. It merges, key by key, the stand-in of the host's new file, and never that file.
func (m Merger) mergeStandIn(track *ledger.Track) ([]*ledger.Track, error) {
	shown, contents := m.Judge.Show(track.Path, tree.File), m.Ledger.Store
	sides, ok := versions.LoadForMerge(contents, track.Path, track.Base.Version, track.Head())
	if !ok || shown.Kind != mask.StandIn {
		return nil, nil
	}
	// A secret that both sides have replaced looks unchanged in the host's stand-in. From a new base, the commit would not see that conflict.
	file := m.Judge.StandInFile(track.Path, track.StandIn)
	real, err := tree.ReadFile(m.Host, track.Path, standin.MaxSize)
	if err != nil || mask.Digest(real) != shown.Source {
		return nil, err
	}
	if _, err := file.Apply(standin.Change{Base: sides[0], Staged: sides[1], HostChanged: shown.Source != track.Base.Source}, real, standin.Secrets{}); err != nil {
		return nil, nil //nolint:nilerr // the commit reports it
	}
	merged := track.With(track.Revisions...)
	merged.Base = ledger.Base{Stamp: shown.Stat.Stamp, Source: shown.Source}
	if merged.Base.Version, err = contents.AddBytes(versions.Outline(shown.Stat), track.Path, shown.Data); err != nil {
		return nil, err
	}
	for i := range merged.Revisions {
		revision := &merged.Revisions[i]
		staged, isText := versions.LoadForMerge(contents, track.Path, revision.Version)
		if !isText {
			continue
		}
		data, ok := file.Merge(sides[0], shown.Data, staged[0])
		if revision.Clashes = revision.Clashes || !ok; !ok {
			continue
		}
		revision.Mode = versions.MergeModes(track.Base.Mode, shown.Stat.Mode, revision.Mode)
		var failure error
		revision.Version, failure = contents.AddBytes(revision.Version, track.Path, data)
		err = errors.Join(err, failure)
	}
	return []*ledger.Track{merged}, err
}
