package review

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

const lostHistory = "deletes the repository's history"

// Loss is what a commit would take from the history in a git directory of the host.
type Loss struct {
	Reason string // "" if nothing
	// Erased are the repositories that go or start afresh. Only those lose their objects.
	Erased []string
}

// Loss says what the host's repository and its submodules would lose by a commit up to a step.
func (r *Review) Loss(gitDir string, step int) Loss {
	losses := r.gitView(gitDir).losses
	if _, known := losses[step]; !known {
		losses[step] = r.findLoss(gitDir, step)
	}
	return losses[step]
}

func (r *Review) findLoss(gitDir string, step int) (loss Loss) {
	if onHost, _ := r.Host.Stat(gitDir); onHost.Type != tree.Dir {
		return Loss{}
	} else if r.removes(gitDir, step) {
		return Loss{lostHistory, []string{gitDir}}
	}
	var reasons []string
	for i, repo := range r.EditedRepos(gitDir, step) {
		reason, erased := r.lossIn(gitDir, repo, step)
		if erased {
			loss.Erased = append(loss.Erased, repo.CommonDir)
		}
		if reason != "" && i > 0 {
			reason += " in " + strings.TrimPrefix(repo.CommonDir, gitDir+"/")
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
	}
	loss.Reason = strings.Join(reasons, "; ")
	return loss
}

// removes reports whether, after a step, path is no longer the kind of thing that the host had there.
func (r *Review) removes(path string, step int) bool {
	track := r.Ledger.Tracks[path]
	return track != nil && track.Base.Type != tree.Absent && track.At(step).Type != track.Base.Type
}

// EditedRepos lists the main repository in gitDir, then the host's others whose refs the sandbox changed.
func (r *Review) EditedRepos(gitDir string, step int) []*gitrepo.Repo {
	repos := []*gitrepo.Repo{r.HostRepo(gitDir)}
	for _, rel := range r.changedRefs(gitDir, step) {
		dir := filepath.Join(gitDir, gitrepo.Owner(rel))
		if slices.ContainsFunc(repos, func(repo *gitrepo.Repo) bool { return repo.CommonDir == dir }) {
			continue
		}
		if objects, _ := r.Host.Stat(tree.Join(dir, "objects")); objects.Type == tree.Dir {
			repos = append(repos, &gitrepo.Repo{GitDir: dir, CommonDir: dir})
		}
	}
	return repos
}

func (r *Review) lossIn(gitDir string, repo *gitrepo.Repo, step int) (reason string, erased bool) {
	removes := func(rel string) bool { return r.removes(tree.Join(repo.CommonDir, rel), step) }
	if removes("HEAD") || removes("refs") { // git knows no repository without them
		return lostHistory, true
	}
	edit := r.Edit(gitDir, repo, step)
	defer edit.Objects.Close()
	var lost []string
	if commits, whole := edit.LostCommits(); whole {
		return lostHistory, true
	} else if commits != "" {
		lost = append(lost, commits)
	}
	if removes("objects/info/alternates") {
		lost = append(lost, "the objects that it borrows from another repository")
	}
	var started, staged []byte
	if log := r.Ledger.Tracks[tree.Join(repo.CommonDir, "logs/"+gitrepo.Stash)]; log != nil && !log.BaseAt(step).Unsure {
		started, _ = r.Contents(log, log.Base.Version)
		staged, _ = r.Contents(log, log.At(step))
	}
	if stashes := edit.LostStashes(started, staged); stashes > 0 {
		lost = append(lost, text.Count(stashes, "stashed change"))
	}
	if len(lost) == 0 {
		return "", false
	}
	return "drops " + strings.Join(lost, " and "), false
}
