package gitrepo

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/git-pkgs/gitignore"
)

// needsGitFilter returns a test of whether .gitattributes may make git convert a file in a way that only git can
// repeat, such as with a filter. The test takes a path in the work tree, and may match more files than git
// would.
func (r *Repo) needsGitFilter() func(relPath string) bool {
	patterns, loaded := gitignore.New(""), map[string]bool{}
	converts := func(attribute string) bool {
		return attribute == "ident" || strings.HasPrefix(attribute, "filter=") || strings.HasPrefix(attribute, "working-tree-encoding=")
	}
	load := func(file, dir string) {
		if loaded[file] {
			return
		}
		loaded[file] = true
		data, _ := readFile(file, maxConfig, syscall.O_NOFOLLOW) // git skips a file that it cannot read
		for line := range strings.Lines(string(data)) {
			if fields := strings.Fields(line); len(fields) > 1 && slices.ContainsFunc(fields[1:], converts) {
				patterns.AddPatterns([]byte(fields[0]), dir)
			}
		}
	}
	return func(relPath string) bool {
		load(filepath.Join(r.CommonDir, "info", "attributes"), "")
		load(filepath.Join(r.WorkTree, ".gitattributes"), "")
		for dir := path.Dir(relPath); dir != "."; dir = path.Dir(dir) {
			load(filepath.Join(r.WorkTree, dir, ".gitattributes"), dir)
		}
		return patterns.MatchPath(relPath, false)
	}
}
