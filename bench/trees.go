package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// copyGoSource copies the installed Go's own source, about 11,500 files, and
// returns their number.
func (u *user) copyGoSource(to string) (files int, err error) {
	root, err := u.run("go", "env", "GOROOT")
	if err != nil {
		return 0, err
	}
	source := filepath.Join(root.stdout, "src")
	if *quick {
		source = filepath.Join(source, "encoding")
	}
	if err := u.sh(`cp -RL "$1" "$2" && chmod -R u+w "$2"`, source, to); err != nil {
		return 0, err
	}
	return countFiles(to)
}

func countFiles(dir string) (files int, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files++
		}
		return err
	})
	return files, err
}

// wantFiles keeps a benchmark from timing work that was not done.
func wantFiles(dir string, want int) error {
	got, err := countFiles(dir)
	if err == nil && got != want {
		err = fmt.Errorf("%s holds %d files, want %d", dir, got, want)
	}
	return err
}

const helperFiles = "write-files"

// writeFilesHere writes args[0] small, distinct files under ./many.
func writeFilesHere(args []string) error {
	const perDirectory = 50
	count, err := strconv.Atoi(args[0])
	for i := 0; i < count && err == nil; i++ {
		dir := fmt.Sprintf("many/%d/%d", i/perDirectory/perDirectory, i/perDirectory)
		if i%perDirectory == 0 {
			if err := os.MkdirAll(dir, 0o755); err != nil {
				return err
			}
		}
		err = os.WriteFile(fmt.Sprintf("%s/%d.txt", dir, i), fmt.Appendf(nil, "file %d\n", i), 0o644)
	}
	return err
}
