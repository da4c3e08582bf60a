package policy

import (
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// An editor keeps a file's text in swap, backup and undo files, and escrow leaves a login beside the
// host's if both have changed. Such a copy has the secrets of its original, so it is hidden with it.

// copyEndings are the patterns of what is put after a file's name to name a copy of it.
var copyEndings = []string{
	"~", "#", ".~*~", ".un~", ".sw[a-px]", ".kate-swp", "___jb_tmp___", "___jb_old___", " copy", ".rej",
	".bak", ".bak.*", ".backup", ".backup.*", ".orig", ".old", ".save", ".save.*", ".tmp", ".tmp.*", ".sandbox-*",
}

// Originals lists the paths of which path may be a copy, going by its name.
func Originals(path string) (originals []string) {
	dir, name := tree.Split(path)
	for _, stem := range withoutCopyEnding(name) {
		// vim puts a dot before the name, and Emacs a #. In a directory of their own, they spell the whole path with % or !.
		for _, original := range appendNew([]string{stem}, strings.TrimPrefix(stem, "."), strings.TrimPrefix(stem, "#")) {
			if original != "" && original != "." && original != ".." {
				originals = append(originals, spelledPath(dir, original))
			}
		}
	}
	if strings.HasPrefix(name, "%") { // an undo file has no ending there
		originals = append(originals, spelledPath(dir, name))
	}
	return originals
}

func withoutCopyEnding(name string) (stems []string) {
	for i := 1; i < len(name); i++ {
		if strings.IndexByte("~#._ ", name[i]) >= 0 && isCopyEnding(name[i:]) {
			stems = append(stems, name[:i])
		}
	}
	return stems
}

// isCopyEnding is asked about most names that the sandbox looks up, so it compares a letter before it tries a pattern.
func isCopyEnding(ending string) bool {
	for _, pattern := range copyEndings {
		if pattern[0] == ending[0] && (len(pattern) == 1 || len(ending) > 1 && pattern[1] == ending[1]) && (matcher{}).matchName(pattern, ending) {
			return true
		}
	}
	return false
}

func spelledPath(dir, name string) string {
	if name[0] == '%' || name[0] == '!' {
		return strings.ReplaceAll(name, name[:1], "/")
	}
	return tree.Join(dir, name)
}
