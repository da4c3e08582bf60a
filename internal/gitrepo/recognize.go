package gitrepo

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
)

// A git directory need not be named .git: `git init --separate-git-dir` and bare repositories
// make others. Split works on paths alone, so it has to be told of those. That a directory
// is one is a fact about the host, and so the whole process shares the list.
var (
	recognizedGitDirs atomic.Pointer[[]string]
	recognizing       sync.Mutex
)

// RecognizeProject makes Split know the git directory of the repository at workTree, whatever its name.
func RecognizeProject(workTree string) {
	if repo, err := Open(workTree); err == nil {
		repo.Recognize(repo.CommonDir)
	}
}

// Recognize makes Split know a git directory that the repository uses. It ignores
// a directory that holds the work tree, whose files would all be taken for git's own.
func (r *Repo) Recognize(dir string) {
	recognizing.Lock()
	defer recognizing.Unlock()
	if _, _, known := Split(dir); known || strings.HasPrefix(r.WorkTree+"/", dir+"/") || !IsGitDir(dir) {
		return
	}
	dirs := []string{dir}
	if others := recognizedGitDirs.Load(); others != nil {
		dirs = append(dirs, *others...)
	}
	recognizedGitDirs.Store(&dirs)
}

// IsGitDir reports whether the host has a repository's files in dir.
func IsGitDir(dir string) bool {
	for _, name := range []string{"HEAD", "objects/", "refs/"} {
		if _, err := os.Stat(filepath.Clean(dir) + "/" + name); err != nil {
			return false
		}
	}
	return dir != "/"
}

// splitAtRecognized is Split for the directories that were recognized.
func splitAtRecognized(path string) (gitDir, rel string, ok bool) {
	if dirs := recognizedGitDirs.Load(); dirs != nil {
		for _, dir := range *dirs {
			if rest, below := strings.CutPrefix(path, dir); below && (rest == "" || rest[0] == '/') {
				return dir, strings.TrimPrefix(rest, "/"), true
			}
		}
	}
	return "", "", false
}
