package review

import (
	"cmp"
	"io/fs"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

const (
	nestedRepository = "a new repository, whose configuration git will obey"
	setID            = 0o6000
)

// obeyedPaths are those that the project's git runs or reads as configuration, wherever they are.
type obeyedPaths struct{ hookDirs, configFiles []string }

func (r *Review) findObeyed() obeyedPaths {
	if r.Repo() == nil {
		return obeyedPaths{}
	}
	return obeyedPaths{r.Repo().HookDirs(r.Policy.Home), r.Repo().ConfigFiles(r.Policy.Home)}
}

// Risk says why the host would later run or obey a version of a track's path, or "".
func (r *Review) Risk(track *history.Track, version history.Version) string {
	if gitDir, rel, ok := r.split(track.Path); ok {
		return r.gitRisk(track, version, gitDir, rel)
	}
	inHooks := func(dir string) bool {
		return tree.Within(track.Path, dir) || version.Type == tree.Symlink && tree.Within(dir, track.Path)
	}
	switch {
	case track.Risk != "":
		return track.Risk
	case version.Type == tree.File && version.Mode&setID != 0:
		return "a setuid or setgid program"
	case version.Type != tree.Dir && slices.ContainsFunc(r.obeyed().hookDirs, inHooks):
		return "git hook"
	case slices.Contains(r.obeyed().configFiles, track.Path):
		return "included in git's configuration"
	case version.Type != tree.Absent && r.makesBareRepository(track):
		return nestedRepository
	case version.Type == tree.Symlink:
		return cmp.Or(r.riskBehind(track.Path), r.riskInLowerCase(track.Path, true))
	}
	return r.riskInLowerCase(track.Path, version.Type == tree.Dir)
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
	if slices.ContainsFunc(r.obeyed().configFiles, func(path string) bool { return tree.Within(path, link) }) {
		return "a link on the way to git's configuration"
	}
	return ""
}

func (r *Review) gitRisk(track *history.Track, version history.Version, gitDir, rel string) string {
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
	unreadable := false
	risk := gitrepo.Risk(rel, mode, func() (before, after []byte) {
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
	case risk == "" && strings.HasPrefix(track.Risk, history.GuardedRisk):
		return track.Risk
	}
	return risk
}

// makesRepository reports whether a path in gitDir belongs to a repository that the host does not have.
func (r *Review) makesRepository(gitDir, rel string) bool {
	isDir := func(link history.Link) bool { return link.Type == tree.Dir }
	if top := r.Ledger.Tracks[gitDir]; top != nil && top.Base.Type != tree.Dir && slices.ContainsFunc(top.Links, isDir) {
		return true
	} else if rel != "HEAD" {
		return false
	}
	// The sandbox may have filled a directory that the host has removed since.
	onHost, _ := r.Host.Stat(gitDir)
	return onHost.Type != tree.Dir
}

// makesBareRepository spots what turns an ordinary directory into a git directory, and the hooks in one.
func (r *Review) makesBareRepository(track *history.Track) bool {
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
