package collect

import (
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/store"
)

// DiskUse is the space that a directory takes, as far as it can be read.
func DiskUse(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // the rest still counts
		}
		if info, err := entry.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

// SizeOf is the space that a session needs: its own directory, and the stored contents that its ledger and
// its operations refer to. Contents that several sessions share count for each.
func SizeOf(session state.Dir) int64 {
	digests := map[store.Digest]bool{}
	_ = addDigests(session, digests) // what can be read still counts
	contents := store.Open(state.StoreDir(session.State))
	defer contents.Close()
	return DiskUse(session.Path()) + contents.SizeOf(digests)
}
