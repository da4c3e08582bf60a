package ledger

import "github.com/escrow/escrow/internal/versions"

// Rebase returns revisions that were made from base as if they had been made from onto, by merging
// the edits between the two into each. A revision that cannot take them stays as it is, and Clashes.
func (l *Ledger) Rebase(path string, revisions []Revision, base, onto versions.Version) (rebased []Revision, err error) {
	for _, revision := range revisions {
		version := onto
		ok := revision.Equal(onto) || revision.Equal(base) && l.Store.Retain(onto)
		if !ok && !revision.Clashes {
			if version, ok, err = l.Store.Merge(path, base, onto, revision.Version); err != nil {
				return nil, err
			}
		}
		revision.Clashes = !ok
		if ok && !revision.Equal(version) {
			version.SameAs = revision.SameAs
			revision.Version = version
		}
		// The first revision always stays, because it tells Append from which step on the track is replaced.
		if len(rebased) == 0 || !revision.Identical(rebased[len(rebased)-1].Version) {
			rebased = append(rebased, revision)
		}
	}
	return rebased, l.Store.Flush()
}
