package survey

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// repositories remembers the innermost repository around each directory, or nil.
type repositories map[string]*gitrepo.Repo

func (r repositories) around(dir string) *gitrepo.Repo {
	repo, known := r[dir]
	if known {
		return repo
	}
	if _, err := kindAt(tree.Join(dir, ".git")); err == nil {
		repo, _ = gitrepo.Open(dir) // An unreadable repository exempts no file.
	} else if dir != "/" {
		repo = r.around(filepath.Dir(dir))
	}
	r[dir] = repo
	return repo
}

func (r repositories) locate(path string) (repo *gitrepo.Repo, relPath string, ok bool) {
	if repo = r.around(filepath.Dir(path)); repo == nil {
		return nil, "", false
	}
	relPath, ok = strings.CutPrefix(path, tree.Join(repo.WorkTree, ""))
	return repo, relPath, ok
}

// indexSize is that of the index of the repository around path, or 0.
func (r repositories) indexSize(path string) int64 {
	repo, _, ok := r.locate(path)
	if !ok {
		return 0
	}
	stat, _ := tree.StatAt(unix.AT_FDCWD, repo.GitDir+"/index")
	return stat.Size
}

// tracksPath reports whether git tracks path or anything below it.
func (r repositories) tracksPath(path string) bool {
	repo, relPath, ok := r.locate(path)
	return ok && repo.Lists(relPath)
}

// tracksContent reports whether git tracks path with the very bytes that it has now.
func (r repositories) tracksContent(path string) bool {
	repo, relPath, ok := r.locate(path)
	if ok {
		_, ok = repo.Tracks(relPath)
	}
	return ok
}
