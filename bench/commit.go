package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/escrow/escrow/internal/text"
)

func benchCommit(u *user) error {
	source := filepath.Join(u.home, "source")
	files, err := u.copyGoSource(source)
	if err != nil {
		return err
	}
	// Each trial starts with a clean disk and writes a tree of its own. Removing
	// the last one would slow the next: ext4 avoids inodes that were just freed.
	trials := 0
	trial := func(prepare string, command func(name string) []string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			trials++
			name := fmt.Sprint("tree", trials)
			if err := u.sh(prepare, source, name); err != nil {
				return 0, err
			}
			result, err := u.run(command(name)...)
			if err != nil {
				return 0, err
			}
			return result.elapsed, wantFiles(filepath.Join(u.project, name), files)
		}
	}
	return compare("Make "+text.Count(files, "new file")+" real", 5,
		contender{"cp -a and sync", trial("sync", func(name string) []string {
			return []string{"sh", "-c", `cp -a "$1" "$2" && sync`, "sh", source, name}
		})},
		contender{"escrow commit", trial(`escrow run -s "$2" -- cp -a "$1" "$2" && sync`, func(name string) []string {
			return []string{"escrow", "commit", "-s", name, "--allow-risky"}
		})},
	)
}
