package review

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

const (
	nestedRepository = "a new repository, whose configuration git will obey"
	setID            = 0o6000
)

// obeyedPaths are those that the project's git runs or reads as configuration, wherever they are.
type obeyedPaths struct{ hookDirs, scripts, configFiles []string }

func (r *Review) findObeyed() obeyedPaths {
	if r.Repo() == nil {
		return obeyedPaths{}
	}
	return obeyedPaths{r.Repo().HookDirs(r.Policy.Home), r.Repo().Scripts(r.Policy.Home), r.Repo().ConfigFiles(r.Policy.Home)}
}

// Risk says why the host would later run or obey a version of a track's path, or "".
func (r *Review) Risk(track *ledger.Track, version versions.Version) string {
	if gitDir, rel, ok := r.split(track.Path); ok {
		if risk := r.gitRisk(track, version, gitDir, rel); risk != "" || !version.HasContents() || strings.HasSuffix(rel, ".sample") {
			return risk
		}
		return r.configuredRisk(track.Path, version)
	}
	switch configured := r.configuredRisk(track.Path, version); {
	case track.Base.IsStandIn() && version.Type != tree.File:
		return "removes a file with secrets that the sandbox has not seen"
	case track.StandIn != "" && track.Base.Type == tree.Absent && version.HasPlaceholder:
		return "a commit puts the real secrets in place of its placeholders"
	case track.Risk != "":
		return track.Risk
	case version.HasPlaceholder && !track.Base.HasPlaceholder:
		return "has a placeholder where a secret was meant to be"
	case version.Type == tree.File && version.Mode&setID != 0:
		return "a setuid or setgid program"
	case configured != "":
		return configured
	case version.Type != tree.Absent && r.makesBareRepository(track):
		return nestedRepository
	case version.Type == tree.Symlink:
		return cmp.Or(r.riskBehind(track.Path), r.riskInLowerCase(track.Path, true))
	}
	return r.riskInLowerCase(track.Path, version.Type == tree.Dir)
}

// configuredRisk says why the project's git configuration makes a path risky, or "".
func (r *Review) configuredRisk(path string, version versions.Version) string {
	inHooks := func(dir string) bool {
		return tree.Within(path, dir) || version.Type == tree.Symlink && tree.Within(dir, path)
	}
	switch {
	case version.Type != tree.Dir && slices.ContainsFunc(r.obeyed().hookDirs, inHooks):
		return "git hook"
	case version.Type != tree.Dir && slices.Contains(r.obeyed().scripts, path):
		return "run by a hook or another command in git's configuration"
	case slices.Contains(r.obeyed().configFiles, path):
		return "included in git's configuration"
	}
	return ""
}

// riskInLowerCase is for a Mac, where a program that opens .envrc is given .ENVRC.
func (r *Review) riskInLowerCase(path string, isDir bool) string {
	for _, dir := range []string{r.Policy.Root, r.Policy.Home} {
		if host.Best() == host.Seatbelt && tree.Within(path, dir) {
			return r.Policy.Risk(policy.Target{Path: dir + strings.ToLower(path[len(dir):]), Dir: isDir})
		}
	}
	return ""
}

// riskBehind spots a link on the way to a risky path, such as .vscode, which lets a file under any name be obeyed.
func (r *Review) riskBehind(link string) string {
	_, name := tree.Split(link)
	exact, anywhere := policy.Quote(link)+"/", "/"+policy.Quote(name)+"/"
	for _, rule := range r.Policy.Risky {
		if strings.HasPrefix(rule.Pattern, exact) {
			return "a link on the way to: " + rule.Text
		}
		if end := strings.Index(rule.Pattern, anywhere); end >= 0 && rule.Floating() && strings.HasSuffix(exact, rule.Pattern[len("**"):end]+anywhere) {
			return "a link on the way to: " + rule.Text
		}
	}
	if slices.ContainsFunc(slices.Concat(r.obeyed().configFiles, r.obeyed().scripts), func(path string) bool { return tree.Within(path, link) }) {
		return "a link on the way to git's configuration"
	}
	return ""
}

func (r *Review) gitRisk(track *ledger.Track, version versions.Version, gitDir, rel string) string {
	if version.Type == tree.Absent {
		if track.Base.Type == tree.File && gitrepo.Classify(rel) == gitrepo.Hook {
			return "git hook"
		}
		return ""
	}
	if r.makesRepository(gitDir, rel) && !r.IsProjects(gitDir) {
		return nestedRepository
	}
	mode := fs.FileMode(version.Mode&0o777) | map[tree.Type]fs.FileMode{tree.Dir: fs.ModeDir, tree.Symlink: fs.ModeSymlink, tree.FIFO: fs.ModeNamedPipe}[version.Type]
	var before, after []byte
	unreadable := false
	risk := gitrepo.Risk(rel, mode, func() (_, _ []byte) {
		var err error
		before, _ = r.Contents(track, track.Base.Version)
		after, err = r.Contents(track, version)
		unreadable = err != nil
		return before, after
	})
	switch {
	case unreadable || version.Size > textdiff.MaxText && gitrepo.Classify(rel) >= gitrepo.Config:
		return "git would obey it, and it cannot be checked"
	case risk == "" && version.Type == tree.File && version.Mode&setID != 0:
		return "a setuid or setgid program"
	case risk == "" && strings.HasPrefix(track.Risk, ledger.GuardedRisk):
		return track.Risk
	case risk == "" && version.Type == tree.File && gitrepo.Classify(rel) == gitrepo.Config:
		return r.redirection(gitDir, track.Path, before, after)
	}
	return risk
}

// redirection says how a change to a repository's configuration file would send the user's own branches elsewhere, or "".
func (r *Review) redirection(gitDir, file string, before, after []byte) string {
	repo := &gitrepo.Repo{GitDir: tree.Parent(file), CommonDir: tree.Parent(file)}
	if worktrees := tree.Parent(repo.GitDir); strings.HasSuffix(worktrees, "/worktrees") && repo.GitDir != gitDir {
		repo.CommonDir = tree.Parent(worktrees)
	}
	edit := r.Edit(gitDir, repo, Latest)
	defer edit.Objects.Close()
	var kept []string
	// The branch that is checked out counts even before its first commit.
	for _, ref := range append(slices.Collect(maps.Keys(edit.Now.Refs)), edit.Now.Head) {
		deleted := edit.Started.Refs[ref] != "" && edit.Staged.Refs[ref] == ""
		if branch, isBranch := strings.CutPrefix(ref, "refs/heads/"); isBranch && !deleted {
			kept = append(kept, branch)
		}
	}
	return repo.Redirection(r.Policy.Home, file, before, after, kept)
}

// makesRepository reports whether a path in gitDir belongs to a repository that the host does not have.
func (r *Review) makesRepository(gitDir, rel string) bool {
	isDir := func(link ledger.Revision) bool { return link.Type == tree.Dir }
	if top := r.Ledger.Tracks[gitDir]; top != nil && top.Base.Type != tree.Dir && slices.ContainsFunc(top.Revisions, isDir) {
		return true
	} else if rel != "HEAD" {
		return false
	}
	// The sandbox may have filled a directory that the host has removed since.
	onHost, _ := r.Host.Stat(gitDir)
	return onHost.Type != tree.Dir
}

// makesBareRepository spots what turns an ordinary directory into a git directory, and the hooks in one.
func (r *Review) makesBareRepository(track *ledger.Track) bool {
	dir, name := tree.Split(track.Path)
	if above, last := tree.Split(dir); last == "hooks" {
		dir, name = above, last
	}
	if !slices.Contains([]string{"HEAD", "config", "commondir", "objects", "refs", "hooks"}, name) {
		return false
	}
	// Any step's version counts, since a commit can stop at any.
	has := func(name string) bool {
		stat, _ := r.Host.Stat(tree.Join(dir, name))
		return stat.Type != tree.Absent || r.Ledger.Tracks[tree.Join(dir, name)] != nil
	}
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
