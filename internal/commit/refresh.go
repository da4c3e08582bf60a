package commit

import (
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// A git index records each file's inode and times, which are known only once the swaps are done.
// So the indexes are refreshed last. One that cannot be is still right, and git's next status refreshes it.

// checkouts lists the work trees in which the plan writes, and the git directories whose index it writes.
func (p *Plan) checkouts() []string {
	found, seen := map[string]bool{}, map[string]bool{}
	for _, w := range p.writes {
		switch gitDir, rel, internal := p.review.Internal(&ledger.Track{Path: w.path, Revisions: []ledger.Revision{{}}}); {
		case internal && gitrepo.Classify(rel) == gitrepo.Index:
			if found[tree.Parent(w.path)] = true; p.review.IsProjects(gitDir) {
				found[p.review.Root] = true
			}
		case internal || w.host.Type == tree.Absent && w.after.Type == tree.Dir:
		default:
			for dir := tree.Parent(w.path); dir != "/" && !seen[dir]; dir = tree.Parent(dir) {
				seen[dir] = true
				if stat, _ := p.review.Host.Stat(tree.Join(dir, ".git")); stat.Type != tree.Absent {
					found[dir] = true
					break
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// refreshIndexes can be repeated after a kill, and then clears away what it had built.
func (j *journal) refreshIndexes() {
	if len(j.checkouts) == 0 {
		return
	}
	written := make(map[string]bool, len(j.swaps))
	for _, s := range j.swaps {
		written[s.path] = true
	}
	for _, change := range j.modes {
		written[change.path] = written[change.path] || !change.unlock
	}
	isWritten := func(path string) bool {
		for ; path != "/" && !written[path]; path = tree.Parent(path) {
		}
		return path != "/"
	}
	done := map[string]bool{}
	for _, dir := range j.checkouts {
		repo, err := gitrepo.Open(dir)
		if err != nil {
			repo, err = gitrepo.OpenByGitDir(dir)
		}
		if err == nil && !done[repo.GitDir] {
			done[repo.GitDir] = true
			j.refreshIndex(repo, isWritten)
		}
	}
}

func (j *journal) refreshIndex(repo *gitrepo.Repo, isWritten func(path string) bool) {
	s := swap{path: tree.Join(repo.GitDir, "index"), name: j.refreshName}
	clearAway := func() {
		if stat, _ := j.host.Stat(s.temporary()); stat.Type != tree.Absent {
			_ = j.host.Remove(s.temporary())
		}
	}
	clearAway()
	defer clearAway()
	file, old, err := j.host.OpenFile(s.path)
	if err != nil {
		return
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, versions.MaxGitIndex)) // a part of it fails its checksum
	fresh, modified := repo.RefreshIndex(j.host, data, time.Unix(0, old.Modified), isWritten)
	if fresh == nil {
		return
	}
	err = j.host.Create(s.temporary(), tree.Node{Type: tree.File, Mode: old.Mode, Modified: modified.UnixNano(), Fill: func(file *os.File) error {
		if _, err := file.Write(fresh); err != nil {
			return err
		}
		return file.Sync()
	}})
	owned := placed{&write{path: s.path, host: old, after: versions.Outline(old)}, s.temporary()}
	if owned.readOwnership(j.host); err != nil || owned.own(j.host, old.Mode) != nil {
		return
	}
	// Git's own lock would outlast a kill. An exchange shows as well whether a git came between.
	if lock, _ := j.host.Stat(s.path + ".lock"); lock.Type != tree.Absent || !untouched(j.host, s.path, old, j.planned) {
		return
	}
	if j.host.Exchange(s.path, s.name) == nil && !untouched(j.host, s.temporary(), old, j.planned) {
		_ = j.host.Exchange(s.path, s.name)
	}
}
