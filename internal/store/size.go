package store

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// GrowthSince returns the size and the number of the packs and clones in dir that were written after a moment.
func GrowthSince(dir string, moment time.Time) (bytes int64, files int) {
	for _, kind := range []string{packsDir, clonesDir} {
		entries, _ := os.ReadDir(filepath.Join(dir, kind)) // a new store has none
		for _, entry := range entries {
			stat, err := tree.StatAt(unix.AT_FDCWD, filepath.Join(dir, kind, entry.Name()))
			if err == nil && stat.StatusChange > moment.UnixNano() {
				bytes += stat.Size
				files++
			}
		}
	}
	return bytes, files
}

// SizeOf returns the space that some contents take together, with each chunk counted once.
func (s *Store) SizeOf(digests map[Digest]bool) (bytes int64) {
	counted := map[location]bool{}
	for digest := range digests {
		_ = s.eachPlace(digest, func(path string, place *location) error {
			if place == nil {
				if info, err := os.Lstat(path); err == nil {
					bytes += info.Size()
				}
			} else if !counted[*place] {
				counted[*place] = true
				bytes += place.size()
			}
			return nil
		})
	}
	return bytes
}
