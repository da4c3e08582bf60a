package gitrepo

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const (
	treeMode      = "40000"
	submoduleMode = "160000"
)

type treeEntry struct{ mode, id string }

// tree gives a tree's entries by name, or nil if it cannot be read.
func (o *Objects) tree(id string) map[string]treeEntry {
	kind, data := o.read(id)
	if kind != "tree" {
		return nil
	}
	return parseTree(data, len(id)/2)
}

func parseTree(data []byte, size int) map[string]treeEntry {
	entries := map[string]treeEntry{}
	for {
		label, rest, _ := bytes.Cut(data, []byte{0})
		if len(rest) < size {
			return entries
		}
		mode, name, _ := strings.Cut(string(label), " ")
		entries[name] = treeEntry{mode, hex.EncodeToString(rest[:size])}
		data = rest[size:]
	}
}

// fileAt gives the ID of what a commit has at a path, or "" if nothing. It is not ok if that cannot be told.
func (o *Objects) fileAt(commit, path string) (id string, ok bool) {
	entry := treeEntry{treeMode, o.commit(commit).tree}
	for name := range strings.SplitSeq(path, "/") {
		if entry.mode != treeMode {
			return "", true
		}
		entries := o.tree(entry.id)
		if entries == nil {
			return "", false
		}
		entry = entries[name]
	}
	return entry.id, true
}
