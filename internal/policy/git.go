package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// sharedGitDir returns the git directory outside the project that the project's git
// writes to, or "". A .git file can name any directory, so that directory must point
// back at the project. One made by --separate-git-dir has no such pointer, and is
// accepted if it belongs to no other checkout.
func (l *loader) sharedGitDir() string {
	switch repo := l.repo; {
	case repo == nil || tree.Within(repo.GitDir, l.root):
	case repo.GitDir != repo.CommonDir:
		back, _ := readFile(repo.GitDir + "/gitdir") // if unreadable, it points nowhere
		if filepath.Dir(repo.GitDir) == repo.CommonDir+"/worktrees" &&
			l.resolve(absolute(repo.GitDir, strings.TrimRight(string(back), "\r\n"))) == tree.Join(l.root, ".git") {
			return repo.CommonDir
		}
	default:
		config, _ := readFile(repo.GitDir + "/config") // likewise
		back := gitrepo.ConfigValue(config, "core.worktree")
		if back != "" && l.resolve(absolute(repo.GitDir, back)) == l.root || back == "" && l.isSeparateGitDir(config) {
			return repo.GitDir
		}
	}
	return ""
}

// isSeparateGitDir reports whether the project's git directory is made for a work tree, and lies in none.
func (l *loader) isSeparateGitDir(config []byte) bool {
	dir := l.repo.GitDir
	isNonBare := gitrepo.ConfigValue(config, "core.bare") == "false" && gitrepo.IsGitDir(dir)
	inCheckout := strings.Contains(strings.ToLower(dir)+"/", "/.git/")
	return isNonBare && !inCheckout && !tree.Within(l.root, dir) && !tree.Within(l.home, dir)
}

// addGitRisks adds the risky paths that the patterns for .git miss: a git directory
// of another name, hooks behind a symlink and, if any write goes straight to the
// host, the files that git's configuration names.
func (l *loader) addGitRisks(p *Policy) {
	if l.repo == nil {
		return
	}
	control := func(path string) {
		if !tree.Within(l.root, path) && !tree.Within(path, "/dev") {
			p.Risky = l.appendRisky(p.Risky, Rule{Verb: VerbProtect, Pattern: Quote(path), Text: riskGitControl, Source: sourceGitControl})
		}
	}
	if p.anyReachesHost() {
		for _, path := range slices.Concat(l.repo.HookDirs(l.home), l.repo.Scripts(l.home), l.repo.ConfigFiles(l.home)) {
			control(path)
		}
	}
	control(l.repo.CommonDir + "/config")
	for _, name := range []string{"config.worktree", "commondir", "gitdir"} {
		control(l.repo.GitDir + "/" + name)
	}
	p.Risky = l.appendRisky(p.Risky, riskyRule(Quote(l.repo.CommonDir)+"/hooks", riskGitHook))
}
