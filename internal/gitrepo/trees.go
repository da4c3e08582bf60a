package gitrepo

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/text"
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
	entries := map[string]treeEntry{}
	for size := len(id) / 2; ; {
		label, rest, _ := bytes.Cut(data, []byte{0})
		if len(rest) < size {
			return entries
		}
		mode, name, _ := strings.Cut(string(label), " ")
		entries[name], data = treeEntry{mode, hex.EncodeToString(rest[:size])}, rest[size:]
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

// Missing names an object that the branches which the sandbox moved need, and that neither
// side has. It is "" if there is none. Of very many new commits, it checks the latest.
func (e Edit) Missing() string {
	const mostTrees = 200
	_, shallow := e.Read(e.Now.CommonPrefix + "shallow")
	if _, err := os.Lstat(filepath.Join(e.Host.CommonDir, "shallow")); err == nil || shallow || e.Now.Refs == nil {
		return "" // some are meant to be, or the host has never had any
	}
	tips := idsOf(e.Staged.OtherTips(e.Started))
	if e.Staged.Commit != "" && e.Staged.Commit != e.Started.Commit {
		tips = append(tips, e.Staged.Commit)
	}
	o, checked := e.Objects, map[string]bool{}
	for i, c := range o.only(tips, idsOf(e.Now.tips()), shortWalk).commits {
		missing, parent := "", ""
		if len(c.parents) > 0 {
			parent = o.commit(c.parents[0]).tree
		}
		if c.tree == "" {
			missing = c.id
		} else if i < mostTrees {
			missing = o.missingIn(c.tree, parent, checked)
		}
		if missing != "" && !o.partial {
			return text.Escape(missing[:min(len(missing), 7)])
		}
	}
	return ""
}

// missingIn checks what a tree has and an older one has not.
func (o *Objects) missingIn(id, older string, checked map[string]bool) string {
	entries, before := o.tree(id), o.tree(older)
	if entries == nil && (!IsObjectID(id) || !o.has(id)) && id != emptyTree(len(id)/2) {
		return id
	}
	for name, entry := range entries {
		if entry == before[name] || entry.mode == submoduleMode || checked[entry.id] {
			continue
		}
		checked[entry.id] = true
		if entry.mode == treeMode {
			if missing := o.missingIn(entry.id, before[name].id, checked); missing != "" {
				return missing
			}
		} else if !o.has(entry.id) {
			return entry.id
		}
	}
	return ""
}

// emptyTree is the one object that git knows without having it.
func emptyTree(idSize int) string {
	sum := newHash(idSize)
	sum.Write([]byte("tree 0\x00"))
	return hex.EncodeToString(sum.Sum(nil))
}
