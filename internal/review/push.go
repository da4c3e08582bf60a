package review

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Push is what the sandbox pushed to a remote on this machine. It has changed two
// repositories, and the host must get both changes or neither: a remote-tracking ref
// that is ahead of its remote says that work is safe there when it is not.
type Push struct {
	From, To string // the git directories
	// Remote are the tracks of To. There are none if the policy makes it scratch.
	Remote []*ledger.Track
	// Tracking are those of the remote-tracking refs and their logs.
	Tracking []*ledger.Track
	// SharesFile says that those refs are in one file with others, as packed refs and
	// reftables are. Tracking then has all of From's tracks.
	SharesFile bool
}

// Pushes lists those that are pending up to a step.
func (r *Review) Pushes(upTo int) (pushes []Push) {
	for _, from := range r.reposWithTrackingRefs(upTo) {
		repo := from.repo(r)
		remotes := repo.LocalRemotes(r.Policy.Home, nil)
		if staged, changed := r.StagedReader(from.dir, upTo)("config"); changed {
			remotes = append(remotes, repo.LocalRemotes(r.Policy.Home, staged)...)
		}
		for _, remote := range remotes {
			i := slices.IndexFunc(remote.GitDirs, func(dir string) bool { return dir != from.dir && r.receivedPush(dir, upTo) })
			if i < 0 {
				continue
			}
			to := remote.GitDirs[i]
			known := slices.IndexFunc(pushes, func(p Push) bool { return p.From == from.gitDir && p.To == to })
			tracking := r.trackingTracks(from, remote.Tracking, upTo)
			sharesFile := from.sharedFile && r.movesRefsBelow(from, remote.Tracking, upTo)
			if sharesFile {
				tracking = r.Below(from.gitDir)
			}
			switch {
			case len(tracking) == 0:
			case known >= 0:
				pushes[known].Tracking = slices.Concat(pushes[known].Tracking, tracking)
				pushes[known].SharesFile = pushes[known].SharesFile || sharesFile
			default:
				pushes = append(pushes, Push{from.gitDir, to, r.Below(to), tracking, sharesFile})
			}
		}
	}
	return pushes
}

// A pusher is a repository in dir, which is gitDir or a submodule's directory below it.
type pusher struct {
	gitDir, dir string
	sharedFile  bool // a file with many refs in it has changed
}

func (p pusher) repo(r *Review) *gitrepo.Repo {
	if r.Repo() != nil && r.Repo().CommonDir == p.dir {
		return r.Repo()
	}
	return &gitrepo.Repo{WorkTree: tree.Parent(p.gitDir), GitDir: p.dir, CommonDir: p.dir}
}

func (r *Review) reposWithTrackingRefs(upTo int) []pusher {
	found := map[string]pusher{}
	for _, track := range r.Tracks() {
		gitDir, _, internal := r.Internal(track)
		if !internal || track.At(upTo).Equal(track.Base.Version) {
			continue
		}
		for _, shared := range []string{"/packed-refs", "/reftable/tables.list"} {
			if dir, is := strings.CutSuffix(track.Path, shared); is {
				found[dir] = pusher{gitDir, dir, true}
			}
		}
		if dir, _, is := strings.Cut(track.Path[len(gitDir):], "/refs/remotes/"); is && filepath.Base(dir) != "logs" {
			found[gitDir+dir] = pusher{gitDir, gitDir + dir, found[gitDir+dir].sharedFile}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b pusher) int { return tree.Compare(a.dir, b.dir) })
}

// receivedPush reports whether the sandbox has changed the refs of a repository in dir.
func (r *Review) receivedPush(dir string, upTo int) bool {
	if r.isScratch(dir) && len(r.Below(dir)) == 0 {
		return gitrepo.IsGitDir(dir) && (r.stageDiffers(tree.Join(dir, "refs")) || r.stageDiffers(tree.Join(dir, "reftable")))
	}
	return slices.ContainsFunc(r.Below(dir), func(track *ledger.Track) bool { return ChangesRefs(dir, track, upTo) })
}

func (r *Review) isScratch(dir string) bool {
	return r.Policy.Decide(policy.OpWrite, policy.Target{Path: dir, Dir: true}).Verb == policy.VerbScratch
}

// stageDiffers reports whether the stage has a file at or below path that the host has not.
func (r *Review) stageDiffers(path string) bool {
	files := r.Staged
	staged, _ := files.Stat(path)
	if staged.Type == tree.Dir {
		names, _ := files.Names(path)
		return slices.ContainsFunc(names, func(name string) bool { return r.stageDiffers(tree.Join(path, name)) })
	} else if staged.Type == tree.Absent && !staged.Whiteout {
		return false
	}
	onHost, _ := r.Host.Stat(path)
	ours, _ := versions.Read(files, path, staged)
	theirs, _ := versions.Read(r.Host, path, onHost)
	return !ours.SameContents(theirs)
}

// recognizeRemotes has the project's remotes on this machine reviewed and committed as repositories. Scratch has no tracks to judge one by.
func (r *Review) recognizeRemotes() {
	if r.Repo() == nil {
		return
	}
	for _, remote := range r.Repo().LocalRemotes(r.Policy.Home, nil) {
		if i := slices.IndexFunc(remote.GitDirs, gitrepo.IsGitDir); i >= 0 && !r.isScratch(remote.GitDirs[i]) {
			r.Repo().Recognize(remote.GitDirs[i])
		}
	}
}

// ChangesRefs reports whether a track, up to a step, changes a file that holds refs of the repository in dir.
func ChangesRefs(dir string, track *ledger.Track, upTo int) bool {
	rel, now := strings.TrimPrefix(track.Path, dir+"/"), track.At(upTo)
	return (gitrepo.Classify(rel).HoldsRefs() && rel != "HEAD" || strings.HasSuffix(track.Path, "/reftable/tables.list")) &&
		!now.Equal(track.Base.Version) && (now.HasContents() || track.Base.HasContents())
}

func (r *Review) trackingTracks(from pusher, prefix string, upTo int) []*ledger.Track {
	refs := filepath.Join(from.dir, prefix)
	if !slices.ContainsFunc(r.Below(refs), func(track *ledger.Track) bool { return ChangesRefs(from.dir, track, upTo) }) {
		return nil
	}
	return slices.Concat(r.Below(refs), r.Below(filepath.Join(from.dir, "logs", prefix)))
}

func (r *Review) movesRefsBelow(from pusher, prefix string, upTo int) bool {
	edit := r.Edit(from.gitDir, from.repo(r), upTo)
	defer edit.Objects.Close()
	for _, refs := range []map[string]string{edit.Started.Refs, edit.Staged.Refs} {
		for name := range refs {
			if strings.HasPrefix(name, prefix) && edit.Started.Refs[name] != edit.Staged.Refs[name] {
				return true
			}
		}
	}
	return len(edit.Staged.Refs) == 0 // refs that cannot be read may have moved
}

// completePushes makes a selection take both halves of each push or neither. A commit
// takes the remote only if it was asked to, since that is usually outside the project.
func (s *selector) completePushes(paths []string, undoing bool) {
	isChosen := func(track *ledger.Track) bool { return s.chosen[track] }
	for _, push := range s.Pushes(s.upTo) {
		remote := slices.ContainsFunc(push.Remote, isChosen) ||
			len(push.Remote) == 0 && slices.ContainsFunc(paths, func(path string) bool { return tree.Within(push.To, path) && s.Names(path, push.To, true) })
		var both []*ledger.Track
		switch {
		case remote && !undoing:
			both = slices.Concat(push.Remote, s.Below(push.From)) // the tracking refs need their objects
		case undoing && (remote || slices.ContainsFunc(push.Tracking, isChosen)):
			both = slices.Concat(push.Remote, push.Tracking)
		}
		for _, track := range both {
			s.chosen[track] = true
		}
	}
}

// WithoutHalfPushes drops from a commit's tracks each push of which they have only a part, and returns those pushes.
func (r *Review) WithoutHalfPushes(tracks []*ledger.Track, scratch []*ledger.Track, upTo int) (whole []*ledger.Track, dropped []Push) {
	pushes := r.Pushes(upTo)
	if len(pushes) == 0 {
		return tracks, nil
	}
	chosen := make(map[*ledger.Track]bool, len(tracks))
	for _, track := range tracks {
		chosen[track] = true
	}
	has := func(dir string, half []*ledger.Track, wanted bool) bool {
		return slices.ContainsFunc(half, func(track *ledger.Track) bool { return ChangesRefs(dir, track, upTo) && chosen[track] == wanted })
	}
	// Dropping one push can take a whole repository, and so half of another.
	for again := true; again; {
		again = false
		for _, push := range pushes {
			named := slices.ContainsFunc(scratch, func(track *ledger.Track) bool { return tree.Within(track.Path, push.To) })
			some := has(push.To, push.Remote, true) || has(push.From, push.Tracking, true)
			all := !has(push.To, push.Remote, false) && !has(push.From, push.Tracking, false) && (len(push.Remote) > 0 || named)
			if !some || all {
				continue
			}
			for _, track := range slices.Concat(push.Remote, push.Tracking) {
				chosen[track] = false
			}
			dropped, again = append(dropped, push), true
		}
	}
	return slices.DeleteFunc(slices.Clone(tracks), func(track *ledger.Track) bool { return !chosen[track] }), dropped
}
