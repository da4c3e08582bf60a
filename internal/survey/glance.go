package survey

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// The limits of a glance. They keep a start as quick in a large project as in a small one.
const (
	glanceEntries = 400
	glanceDirs    = 24
	glanceIndex   = 256 << 10
)

// glanceWhereLayered glances at the search roots that the mask layer will cover, and returns the others, which have to be walked.
func (s *surveyor) glanceWhereLayered() (unlayered []string) {
	p := s.policy
	for _, root := range s.classifier.roots {
		// Only a deny can be left to the layer. Other rules need mounts and grants, and so does all that is written on the host.
		needsWalk := !p.StagesDir(root) || slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
			overlaps := tree.Within(r.Prefix(), root) || r.Recursive() && tree.Within(root, r.Prefix())
			isSearchedFor := r.Recursive() && r.Verb != policy.VerbDeny && r.Verb != policy.VerbCancel
			return overlaps && (isSearchedFor || p.WritesToHost(r.Verb) && r.Profile() == "")
		})
		if needsWalk {
			unlayered = append(unlayered, root)
		} else {
			s.glance(root)
		}
	}
	return unlayered
}

// glance looks at the top of a tree, for the names that the run mentions as it starts, and for the
// symlinks whose targets are denied. The watcher finds the rest of those links a moment later.
func (s *surveyor) glance(root string) {
	dirs, entriesLeft := []string{root}, glanceEntries
	if cwd := s.policy.Cwd; cwd != root && tree.Within(cwd, root) {
		dirs = append(dirs, cwd)
	}
	defer func() { s.partial = s.partial || len(dirs) > glanceDirs || entriesLeft <= 0 }()
	for i := 0; i < len(dirs) && i < glanceDirs && entriesLeft > 0; i++ {
		for _, entry := range firstEntries(dirs[i], entriesLeft) {
			entriesLeft--
			path, kind := tree.Join(dirs[i], entry.Name()), kindOfEntry(entry)
			seen, descend := s.classifier.classify(path, kind, s.classifier.mayMatch(dirs[i], entry.Name(), kind))
			// Reading a large index, to learn whether git tracks the file, is left to the layer.
			if seen.Path != "" && (seen.link != "" || !seen.verdict.UnlessTracked || !s.leavesIndex(seen.Path)) {
				s.addMatch(seen)
			}
			if descend && !policy.IsDependencyDir(entry.Name()) && path != s.policy.Cwd {
				dirs = append(dirs, path)
			}
		}
	}
}

// leavesIndex reports whether the git index around path is too large for this survey to read.
func (s *surveyor) leavesIndex(path string) bool {
	return s.glancing && s.repos.indexSize(path) > glanceIndex
}

// firstEntries lists up to limit of a directory's entries. One that cannot be listed has none.
func firstEntries(dir string, limit int) []os.DirEntry {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(limit)
	return entries
}

func kindOfEntry(entry os.DirEntry) uint8 {
	switch {
	case entry.IsDir():
		return unix.DT_DIR
	case entry.Type() == os.ModeSymlink:
		return unix.DT_LNK
	}
	return unix.DT_REG
}
