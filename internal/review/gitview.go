package review

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/tree"
)

// gitView is what a review needs of a git directory again and again.
type gitView struct {
	refs, packs []*history.Track
	states      map[string]gitrepo.State // the host's, by GitDir
	losses      map[int]Loss             // by step
}

func (r *Review) gitView(gitDir string) *gitView {
	view := r.gitViews[gitDir]
	if view != nil {
		return view
	}
	view = &gitView{states: map[string]gitrepo.State{}, losses: map[int]Loss{}}
	for _, track := range r.Below(gitDir) {
		_, rel, _ := r.split(track.Path)
		switch part := gitrepo.Classify(rel); {
		case part.HoldsRefs():
			view.refs = append(view.refs, track)
		case part == gitrepo.Object && strings.HasSuffix(rel, ".pack"):
			view.packs = append(view.packs, track)
		}
	}
	r.gitViews[gitDir] = view
	return view
}

// Refs is where a repository's refs stood when the sandbox took it, as far as that is known.
func (r *Review) Refs(gitDir string) gitrepo.State {
	if r.RemembersRefs(gitDir) {
		return *r.Ledger.Checkout
	}
	return r.hostState(gitDir, r.HostRepo(gitDir))
}

// RemembersRefs reports whether Refs are from the past. If not, they are the host's present ones.
func (r *Review) RemembersRefs(gitDir string) bool {
	return r.Ledger.Checkout != nil && r.IsProjects(gitDir) && (r.Repo() == nil || r.HostRepo(gitDir) == r.Repo())
}

// RefsNow reads the host's refs afresh.
func (r *Review) RefsNow(gitDir string) gitrepo.State {
	state, _ := r.HostRepo(gitDir).State() // one that cannot be read has no refs
	return state
}

// HostRepo is the checkout that gitDir is mainly for. The host need not have it.
func (r *Review) HostRepo(gitDir string) *gitrepo.Repo {
	if r.Repo() != nil && tree.Within(r.Repo().CommonDir, gitDir) {
		return r.Repo()
	}
	return &gitrepo.Repo{GitDir: gitDir, CommonDir: gitDir}
}

func (r *Review) hostState(gitDir string, repo *gitrepo.Repo) gitrepo.State {
	states := r.gitView(gitDir).states
	state, known := states[repo.GitDir]
	if !known {
		state, _ = repo.State() // one that cannot be read has no refs
		states[repo.GitDir] = state
	}
	return state
}

// StagedReader reads the files of a git directory as they were staged after a step.
func (r *Review) StagedReader(gitDir string, step int) gitrepo.Reader {
	return func(rel string) ([]byte, bool) {
		track := r.Ledger.Tracks[tree.Join(gitDir, rel)]
		if track == nil || track.Count(step) == 0 {
			return nil, false
		}
		return r.Stored(track.At(step))
	}
}

// Stored gives the contents of a file of a git directory, if the history has them.
func (r *Review) Stored(version history.Version) ([]byte, bool) {
	if version.Type != tree.File || !version.Kept() || version.Size > history.LargestIndex {
		return nil, false
	}
	data, err := r.Ledger.Store.Bytes(version)
	return data, err == nil
}

// changedRefs lists the files with refs in them that differ after a step.
func (r *Review) changedRefs(gitDir string, step int) (changed []string) {
	for _, track := range r.gitView(gitDir).refs {
		if now := track.At(step); !now.Equal(track.Base.Version) && (now.HasContents() || track.Base.HasContents()) {
			changed = append(changed, track.Path[len(gitDir)+1:])
		}
	}
	return changed
}

// SandboxRefs gives the refs as the sandbox found them, and as it left them after a step.
// Where the changed files do not say, they are as in before.
func (r *Review) SandboxRefs(gitDir string, before gitrepo.State, changed []string, step int) (started, staged gitrepo.State) {
	readBase := func(rel string) ([]byte, bool) {
		track := r.Ledger.Tracks[tree.Join(gitDir, rel)]
		if !gitrepo.Classify(rel).HoldsRefs() || track == nil || track.Base.Unsure {
			return nil, false
		}
		return r.Stored(track.Base.Version)
	}
	known := slices.DeleteFunc(slices.Clone(changed), func(rel string) bool {
		_, ok := readBase(rel)
		return !ok
	})
	started = before.After(readBase, known)
	// A ref that the sandbox wrote and then packed did not start from the packed-refs that it replaced.
	for _, track := range r.gitView(gitDir).refs {
		name, shared := strings.CutPrefix(track.Path[len(gitDir)+1:], before.CommonPrefix)
		if shared && started.Refs[name] != "" && track.Base.Type == tree.Absent && track.Count(step) > 0 {
			if started.Refs[name] = before.Refs[name]; name == started.Head {
				started.Commit = before.Refs[name]
			}
		}
	}
	return started, before.After(r.StagedReader(gitDir, step), changed)
}

// Edit gives what the steps up to one did to a repository in gitDir: with nil the main
// one, else a submodule or another worktree. Its Objects must be closed.
func (r *Review) Edit(gitDir string, repo *gitrepo.Repo, step int) gitrepo.Edit {
	main, before := r.HostRepo(gitDir), r.Refs(gitDir)
	if repo == nil {
		repo = main
	} else if repo.GitDir != main.GitDir {
		before = r.hostState(gitDir, repo)
	}
	edit := gitrepo.Edit{Host: repo, Now: r.hostState(gitDir, repo), Read: r.StagedReader(gitDir, step), Objects: r.objects(gitDir, repo, step)}
	edit.Started, edit.Staged = r.SandboxRefs(gitDir, before, r.changedRefs(gitDir, step), step)
	return edit
}

func (r *Review) objects(gitDir string, repo *gitrepo.Repo, step int) *gitrepo.Objects {
	dir := tree.Join(repo.CommonDir, "objects")
	var packs []string
	for _, track := range r.gitView(gitDir).packs {
		if rel, below := strings.CutPrefix(track.Path, dir+"/"); below && track.Base.Type == tree.Absent {
			packs = append(packs, rel)
		}
	}
	return gitrepo.NewObjects(dir, packs, func(rel string) io.ReaderAt {
		track := r.Ledger.Tracks[tree.Join(dir, rel)]
		if track == nil || track.At(step).Type != tree.File || !track.At(step).Kept() {
			return nil
		}
		contents, err := r.Ledger.Store.Open(track.At(step))
		if err != nil {
			return nil
		} else if file, ok := contents.(io.ReaderAt); ok {
			return file
		}
		data, _ := io.ReadAll(contents) // it is in memory
		return bytes.NewReader(data)
	})
}
