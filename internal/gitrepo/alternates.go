package gitrepo

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// IsAlternates reports whether an absolute path is that of a repository's list of the directories whose objects it borrows.
func IsAlternates(path string) bool {
	return strings.HasSuffix(path, "/objects/info/alternates") && PartAt(path) == Redirect
}

// Borrowed lists the object directories of other repositories on the host that the repository or its submodules borrow from.
func (r *Repo) Borrowed() (dirs []string) {
	for _, gitDir := range append(submoduleDirs(r.GitDir), r.CommonDir) {
		if _, err := os.Lstat(filepath.Join(gitDir, "objects/info/alternates")); err == nil {
			dirs = append(dirs, NewObjects(gitDir, StagedFiles{}).dirs[1:]...)
		}
	}
	return slices.DeleteFunc(dirs, func(dir string) bool {
		_, err := os.Lstat(filepath.Join(filepath.Dir(dir), "HEAD"))
		return err != nil || filepath.Base(dir) != "objects"
	})
}

// submoduleDirs lists the git directories of a checkout's submodules, including nested ones.
func submoduleDirs(gitDir string) (dirs []string) {
	// A submodule's name may have slashes in it, so its git directory is known by its HEAD.
	_ = filepath.WalkDir(filepath.Join(gitDir, "modules"), func(dir string, entry fs.DirEntry, _ error) error {
		if _, err := os.Lstat(filepath.Join(dir, "HEAD")); err == nil && entry != nil && entry.IsDir() {
			dirs = append(append(dirs, dir), submoduleDirs(dir)...)
			return fs.SkipDir
		}
		return nil
	})
	return dirs
}

// AbsoluteAlternates returns the contents of the alternates file at path, with each relative directory made absolute.
func AbsoluteAlternates(path string, list []byte) []byte {
	absolute := []byte{}
	for line := range strings.Lines(string(list)) {
		if !strings.ContainsAny(line[:1], "/#\"\n") {
			line = filepath.Join(path, "../..", strings.TrimSuffix(line, "\n")) + "\n"
		}
		absolute = append(absolute, line...)
	}
	return absolute
}
