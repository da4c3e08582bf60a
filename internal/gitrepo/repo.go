// Package gitrepo reads git repositories without running git, because git
// obeys configuration and hooks that the sandbox may have written. Every
// input is untrusted: sizes are bounded and only regular files are read.
//
// It answers four kinds of question:
//
//   - What is this file? [Split] and [Classify] give the role of a path in a
//     git directory, and [Risk] says whether a change to it could make the
//     host's git run something.
//   - What does the host have? [Open] returns a [Repo], which reads the
//     configuration, the ignore rules, the index, and the refs as a [State].
//   - What did the sandbox do? An [Edit] compares States, and reads commits
//     through [Objects], to describe the change and find work that it would lose.
//   - What should the index be? [MergeIndex], [AdoptIndex] and
//     [Repo.RefreshIndex] return its new contents.
//
// The package writes no file. In its comments "the host's" and "the user's" mean
// the repository on disk, and "staged" means the sandbox's pending version of it,
// not git's staging area, which is always called the index.
package gitrepo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// The most that is read of each kind of file.
const (
	maxRefFile     = 8 << 10 // HEAD, a loose ref, a .git file
	maxConfig      = 8 << 20 // configuration and ignore files
	maxIndexOrRefs = 1 << 30 // the index, packed-refs
)

// ErrNoRepo means that a directory is not the top of a git work tree.
var ErrNoRepo = errors.New("not a git repository")

// Repo is a repository on the host. Its paths are absolute, with symlinks
// resolved. It is safe for concurrent use.
type Repo struct {
	WorkTree  string
	GitDir    string // holds HEAD and the index
	CommonDir string // holds objects, refs and config; GitDir except in a linked worktree

	loadIndex sync.Once
	index     index
}

// Open opens the repository whose .git directory or file is in workTree.
func Open(workTree string) (*Repo, error) {
	top, err := filepath.Abs(workTree)
	if err != nil {
		return nil, err
	}
	repo, err := locate(top)
	if isAbsent(err) {
		return nil, fmt.Errorf("%s: %w", workTree, ErrNoRepo)
	}
	return repo, err
}

func locate(top string) (*Repo, error) {
	top, err := filepath.EvalSymlinks(top)
	if err != nil {
		return nil, err
	}
	gitDir, err := resolve(top, ".git")
	if err != nil {
		return nil, err
	}
	if pointer, err := readLine(gitDir); err == nil {
		target, ok := strings.CutPrefix(pointer, "gitdir: ")
		if !ok {
			return nil, fs.ErrNotExist
		}
		if gitDir, err = resolve(top, target); err != nil {
			return nil, err
		}
	}
	if _, err := os.Lstat(filepath.Join(gitDir, "HEAD")); err != nil {
		return nil, err
	}
	commonDir := gitDir
	if target, err := readLine(filepath.Join(gitDir, "commondir")); err == nil {
		if commonDir, err = resolve(gitDir, target); err != nil {
			return nil, err
		}
	}
	return &Repo{WorkTree: top, GitDir: gitDir, CommonDir: commonDir}, nil
}

// resolve does not clean the path first: "link/.." is the kernel's to interpret.
func resolve(dir, path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	return filepath.EvalSymlinks(path)
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// openRegular opens a regular file, and refuses a FIFO without waiting on it.
func openRegular(path string, flags int) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|flags, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

func readFile(path string, limit int64, flags int) ([]byte, error) {
	file, size, err := openRegular(path, flags)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > limit {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return data, nil
}

func readLine(path string) (string, error) {
	data, err := readFile(path, maxRefFile, 0)
	return strings.TrimRight(string(data), "\r\n"), err
}
