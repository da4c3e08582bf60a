package gitrepo

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/git-pkgs/gitignore"
)

const (
	maxIncludeDepth = 10 // git's own limit
	maxIncludes     = 256
)

// HookDirs lists the directories from which git may run this repository's
// hooks: its own, and each core.hooksPath in any configuration. Overridden and
// conditional values count, since one checkout can bring them into force.
func (r *Repo) HookDirs(home string) []string {
	dirs := []string{filepath.Join(r.CommonDir, "hooks")}
	for _, s := range r.loadConfig(home, true).settings {
		if s.key == "core.hookspath" && s.value != "" {
			dirs = append(dirs, expandPath(s.value, home, r.WorkTree))
		}
	}
	// A hook is often a link to a script in the work tree.
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() == fs.ModeSymlink {
				dirs = append(dirs, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return withResolved(dirs)
}

// ConfigFiles lists the files that the system, global and repository
// configurations include under any condition, whether or not they exist.
func (r *Repo) ConfigFiles(home string) []string {
	return withResolved(r.loadConfig(home, true).included)
}

// withResolved adds where symlinks lead, because writes are staged there.
func withResolved(paths []string) []string {
	for _, path := range paths {
		paths = append(paths, resolveExisting(path))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func resolveExisting(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolveExisting(dir), filepath.Base(path))
	}
	return path
}

func (r *Repo) excludesFile(home string) string {
	file := filepath.Join(userConfigDir(home), "ignore")
	for _, s := range r.loadConfig(home, false).settings {
		if s.key == "core.excludesfile" {
			file = expandPath(s.value, home, r.WorkTree)
		}
	}
	return file
}

func userConfigDir(home string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git")
}

func expandPath(path, home, dir string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

type hostConfig struct {
	home, gitDir string
	anyCondition bool // follow every includeIf, not only those known to hold
	settings     []setting
	included     []string
}

// loadConfig reads the files that git would, weakest first.
func (r *Repo) loadConfig(home string, anyCondition bool) *hostConfig {
	files := []string{cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig")}
	if global := os.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		files = append(files, global)
	} else {
		files = append(files, filepath.Join(userConfigDir(home), "config"), filepath.Join(home, ".gitconfig"))
	}
	config := &hostConfig{home: home, gitDir: r.GitDir, anyCondition: anyCondition}
	for _, file := range append(files, filepath.Join(r.CommonDir, "config"), filepath.Join(r.GitDir, "config.worktree")) {
		config.load(file, 0)
	}
	return config
}

// load skips a file that it cannot read or parse: git obeys none of it either.
func (c *hostConfig) load(file string, depth int) {
	data, _ := readFile(file, maxConfig, 0)
	settings, _ := parseConfig(data)
	dir := filepath.Dir(file)
	for _, s := range settings {
		if !c.includes(s.key, dir) {
			c.settings = append(c.settings, s)
		} else if depth < maxIncludeDepth && len(c.included) < maxIncludes {
			target := expandPath(s.value, c.home, dir)
			c.included = append(c.included, target)
			c.load(target, depth+1)
		}
	}
}

func (c *hostConfig) includes(key, dir string) bool {
	if keyShape(key) != "includeif.*.path" {
		return key == "include.path"
	}
	if c.anyCondition {
		return true
	}
	pattern, ok := strings.CutPrefix(strings.TrimSuffix(key, ".path"), "includeif.gitdir:")
	if !ok {
		return false
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if strings.HasPrefix(pattern, "~/") || strings.HasPrefix(pattern, "./") {
		pattern = expandPath(pattern, resolveExisting(c.home), resolveExisting(dir))
	} else if !filepath.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	matcher := gitignore.New("")
	matcher.AddPatterns([]byte(pattern), "")
	return matcher.MatchPath(strings.TrimPrefix(c.gitDir, "/"), true)
}
