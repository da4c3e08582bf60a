package gitrepo

import "bytes"

// git takes an entry with the skip-worktree bit for unchanged, and never looks at its file.

// SetSkipped returns a whole index in which the entries at and below each path have the skip-worktree bit as skip says, or
// nil if that is how it has them. It clears no bit that the index which original returns has too, since that is the user's own.
func SetSkipped(data []byte, skip map[string]bool, original func() []byte) []byte {
	ix, err := parseIndex(data)
	if err != nil || ix.splitExtension != nil {
		return nil
	}
	var users *index
	isUsers := func(name []byte) bool {
		if users == nil {
			parsed, _ := parseIndex(original()) // one that cannot be read has no entries
			users = &parsed
		}
		entries := users.entriesNamed(name)
		return len(entries) == 1 && entries[0].extended&flagSkipWorktree != 0
	}
	before := make(map[*entry]uint16)
	for _, set := range []bool{false, true} { // a path that is hidden now wins over one above it that was
		for path, wanted := range skip {
			for _, e := range ix.entriesAtOrBelow(path) {
				if wanted != set || e.stage() != 0 || e.isSparseDir() || !set && (e.extended&flagSkipWorktree == 0 || isUsers(e.name)) {
					continue
				}
				if _, seen := before[e]; !seen {
					before[e] = e.extended
				}
				if e.extended &^= flagSkipWorktree; set {
					e.extended |= flagSkipWorktree
				}
			}
		}
	}
	for e, extended := range before {
		if e.extended != extended {
			return ix.encode()
		}
	}
	return nil
}

// Skipped lists the entries of a whole index that have the skip-worktree bit.
func Skipped(data []byte) (paths []string) {
	ix, _ := parseIndex(data) // one that cannot be read has no entries
	for i := range ix.entries {
		if e := &ix.entries[i]; e.extended&flagSkipWorktree != 0 {
			paths = append(paths, string(e.name))
		}
	}
	return paths
}

func (ix *index) entriesAtOrBelow(path string) (found []*entry) {
	named, below := ix.entriesNamed([]byte(path)), ix.entriesBelow([]byte(path))
	for i := range named {
		found = append(found, &named[i])
	}
	for i := 0; i < len(below) && bytes.HasPrefix(below[i].name, []byte(path+"/")); i++ {
		found = append(found, &below[i])
	}
	return found
}
