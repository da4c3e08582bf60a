package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/text"
)

// benchWork times whole jobs, in escrow up to the moment when their step is recorded and synced.
func benchWork(u *user) error {
	source := filepath.Join(u.home, "source")
	files, err := u.copyGoSource(source)
	if err == nil {
		err = u.sh(`tar -C "$1" -cf ~/source.tar . && tar -C "$1" -czf ~/source.tar.gz .`, source)
	}
	if err != nil {
		return err
	}
	for _, archive := range []string{"source.tar.gz", "source.tar"} {
		if err := u.compareJob("Unpack "+text.Count(files, "file")+" from "+archive, 7, `mkdir "$1" && tar -C "$1" -xf ~/`+archive); err != nil {
			return err
		}
	}
	return nil
}

// compareJob gives each trial of a script a clean disk, and in $1 a new name to write under.
func (u *user) compareJob(title string, rounds int, script string) error {
	trial := func(prefix func(name string) []string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			name := fmt.Sprint("job", time.Now().UnixNano())
			// A project of its own, so that no trial searches what an earlier one wrote.
			own := *u
			own.project = filepath.Join(u.home, name)
			if err := u.sh(`git init -q "$1" && sync`, own.project); err != nil {
				return 0, err
			}
			return own.timed(slices.Concat(prefix(name), []string{"sh", "-ec", script, "sh", name})...)()
		}
	}
	return compare(title, rounds,
		contender{"no sandbox", trial(func(string) []string { return nil })},
		contender{"escrow", trial(func(name string) []string { return []string{"escrow", "run", "-s", name, "--"} })},
	)
}
