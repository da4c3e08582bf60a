package commit

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// repositoryWrites are what a commit or an undo would do to one git directory.
type repositoryWrites struct {
	*Plan
	gitDir string
	byPath map[string]*write
}

func (p *Plan) writesIn(gitDir string, writes []*write) repositoryWrites {
	r := repositoryWrites{p, gitDir, map[string]*write{}}
	for _, w := range writes {
		if tree.Within(w.path, gitDir) {
			r.byPath[w.path] = w
		}
	}
	return r
}

// contents gives what is written at a path, unless that is no file.
func (r repositoryWrites) contents(path string) ([]byte, bool) {
	w := r.byPath[path]
	if w.data != nil {
		return w.data, true
	}
	return r.review.Stored(w.after)
}

func (r repositoryWrites) removes(path string) bool {
	return r.byPath[path] != nil && r.byPath[path].after.Type == tree.Absent
}

// outcome gives the refs that the writes make of the host's.
func (r repositoryWrites) outcome(now gitrepo.State) gitrepo.State {
	own, common, inTables := filepath.Join(r.gitDir, now.GitPrefix), filepath.Join(r.gitDir, now.CommonPrefix), now.InTables()
	if path := tree.Join(common, "config"); r.byPath[path] != nil {
		config, _ := r.contents(path)
		layout, _ := gitrepo.ParseLayout(config) // a commit stops at one that is unknown
		inTables = layout.Tables
	}
	if inTables {
		return now.WithTables(r.stackAfter(own), r.stackAfter(common))
	} else if now.InTables() {
		now = gitrepo.State{GitPrefix: now.GitPrefix, CommonPrefix: now.CommonPrefix}
	}
	var written []string
	for path, w := range r.byPath {
		if path != r.gitDir && w.after.Type != tree.Dir {
			written = append(written, path[len(r.gitDir)+1:])
		}
	}
	return now.After(func(rel string) ([]byte, bool) { return r.contents(tree.Join(r.gitDir, rel)) }, written)
}

// disturbance says what the writes would break of the user's work in files that they leave alone, or "".
// ownHead is the branch that the project was on when they were made.
func (r repositoryWrites) disturbance(now gitrepo.State, ownHead string) string {
	if top := r.byPath[r.gitDir]; top != nil && top.after.Type != tree.Dir {
		if left := r.leftBehind(); left != "" {
			return "the repository would go, but you have added " + left + " to it"
		}
		return ""
	}
	repo, after := r.review.HostRepo(r.gitDir), r.outcome(now)
	operation := gitrepo.Unfinished(func(rel string) bool {
		path := tree.Join(repo.GitDir, rel)
		stat, _ := r.review.Host.Stat(path)
		return stat.Type != tree.Absent && r.byPath[path] == nil || now.InOwnTable(rel) && after.InOwnTable(rel)
	})
	// The others go on through several commits, which the sandbox may have made.
	if after.Commit != now.Commit && slices.Contains([]string{"merge", "cherry-pick", "revert"}, operation) {
		return "HEAD would move, but you are in the middle of a " + operation
	}
	checkouts := repo.Checkouts()
	for _, dir := range slices.Sorted(maps.Keys(checkouts)) {
		branch := checkouts[dir]
		follows := slices.ContainsFunc([]string{"HEAD", "index", "logs/HEAD"}, func(rel string) bool { return r.byPath[tree.Join(dir, rel)] != nil })
		if after.Refs[branch] != now.Refs[branch] && !follows && !r.changesHeadTable(dir) && (dir != repo.GitDir || branch != ownHead) {
			return strings.TrimPrefix(branch, "refs/heads/") + " would change, but you have it checked out"
		}
	}
	return ""
}

// leftBehind names a file that matters in the host's git directory, and that is not to be deleted.
func (r repositoryWrites) leftBehind() (left string) {
	var mutex sync.Mutex
	_ = r.review.Host.Walk(r.gitDir, func(path []byte, stat tree.Stat) bool { // what cannot be listed stops the commit later
		rel := strings.TrimPrefix(string(path[len(r.gitDir):]), "/")
		part := gitrepo.Classify(rel)
		if stat.Type != tree.Dir && r.byPath[string(path)] == nil && !slices.Contains([]gitrepo.Part{gitrepo.Transient, gitrepo.Object, gitrepo.Cache, gitrepo.Table}, part) {
			mutex.Lock()
			defer mutex.Unlock()
			left = max(left, rel) // whatever the order of the walk
		}
		return stat.Type == tree.Dir
	})
	return left
}
