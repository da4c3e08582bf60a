package history

import (
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// keepBeginning finds a base that the host no longer has in a file to which
// either side has only added, as git does to a reflog.
func (o *observer) keepBeginning(change *Track) (err error) {
	base := &change.Base
	if base.Type != tree.File || base.Digest == (Digest{}) || base.Size > textdiff.MaxText {
		return nil
	}
	data := make([]byte, base.Size)
	for _, side := range []*tree.Tree{o.host, o.staged} {
		file, _, openErr := side.OpenFile(change.Path)
		if openErr != nil {
			continue
		}
		n, _ := file.ReadAt(data, 0)
		if _ = file.Close(); digestOf(data[:n]) == base.Digest {
			base.Version, err = o.Ledger.Store.keepBytes(base.Version, change.Path, data)
			break
		}
	}
	return err
}
