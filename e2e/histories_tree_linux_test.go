package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A treeNode is what a name holds: a file's text, or a link's target. The zero value is nothing.
type treeNode struct {
	Mode fs.FileMode
	Text string
}

func (n treeNode) isFile() bool { return n != treeNode{} && n.Mode.IsRegular() }

func (n treeNode) String() string {
	if n == (treeNode{}) {
		return "nothing"
	}
	return fmt.Sprintf("%v [%s]", n.Mode, strings.Join(strings.Fields(n.Text), " "))
}

// A nodeTree holds the project, without .git, and the directory outside it, by path from the project.
type nodeTree map[string]treeNode

// readNodeTree also tries every name that a history can make, in case a listing lacks one.
// It marks as irregular what is listed but cannot be read, or the other way round.
func readNodeTree(project string) nodeTree {
	tree := nodeTree{}
	var list func(dir string)
	list = func(dir string) {
		entries, _ := os.ReadDir(filepath.Join(project, dir)) // what is in it then counts as not listed
		listed := nameSet{}
		for _, entry := range entries {
			listed[entry.Name()] = true
		}
		names := setOf(historyBaseNames...)
		names.add(listed)
		delete(names, ".git")
		for base := range names {
			name := path.Join(dir, base)
			node, err := readNode(filepath.Join(project, name))
			if !listed[base] && err != nil {
				continue
			}
			if !listed[base] || err != nil {
				node.Mode |= fs.ModeIrregular
			}
			if tree[name] = node; node.Mode.IsDir() {
				list(name)
			}
		}
	}
	list(".")
	list(historyOutside)
	return tree
}

func readNode(name string) (treeNode, error) {
	info, err := os.Lstat(name)
	var text string
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		var data []byte
		data, err = os.ReadFile(name)
		text = string(data)
	case info.Mode()&fs.ModeSymlink != 0:
		text, err = os.Readlink(name)
	}
	if err != nil {
		return treeNode{}, err
	}
	return treeNode{info.Mode(), text}, nil
}

// write makes the tree in a project directory, which need not exist.
func (t nodeTree) write(project string) error {
	for _, dir := range []string{".", historyOutside} {
		if err := os.MkdirAll(filepath.Join(project, dir), 0o755); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		var err error
		switch node, full := t[name], filepath.Join(project, name); {
		case node.Mode.IsDir():
			err = os.Mkdir(full, node.Mode.Perm())
		case node.isFile():
			err = os.WriteFile(full, []byte(node.Text), node.Mode)
		default:
			err = os.Symlink(node.Text, full)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// only returns the part of the tree with the chosen names.
func (t nodeTree) only(chosen func(name string) bool) nodeTree {
	part := maps.Clone(t)
	maps.DeleteFunc(part, func(name string, _ treeNode) bool { return !chosen(name) })
	return part
}

// differences returns the names that the two trees have differently.
func (t nodeTree) differences(other nodeTree) nameSet {
	names := namesOf(t, other)
	maps.DeleteFunc(names, func(name string, _ bool) bool { return t[name] == other[name] })
	return names
}

var tokenPattern = regexp.MustCompile(`\b[hs][0-9]+\b`)

func tokensIn(text string) nameSet { return setOf(tokenPattern.FindAllString(text, -1)...) }

func (t nodeTree) tokens() nameSet {
	var all strings.Builder
	for _, node := range t {
		all.WriteString(node.Text + "\n")
	}
	return tokensIn(all.String())
}

// A nameSet holds paths or tokens.
type nameSet map[string]bool

func setOf(names ...string) nameSet {
	set := nameSet{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

func namesOf(trees ...nodeTree) nameSet {
	names := nameSet{}
	for _, tree := range trees {
		for name := range tree {
			names[name] = true
		}
	}
	return names
}

func (s nameSet) add(other nameSet) { maps.Copy(s, other) }

func (s nameSet) drop(other nameSet) {
	maps.DeleteFunc(s, func(name string, _ bool) bool { return other[name] })
}

func (s nameSet) without(other nameSet) nameSet {
	return s.only(func(name string) bool { return !other[name] })
}

func (s nameSet) only(chosen func(name string) bool) nameSet {
	part := nameSet{}
	for name := range s {
		if chosen(name) {
			part[name] = true
		}
	}
	return part
}

func (s nameSet) has(chosen func(name string) bool) bool {
	for name := range s {
		if chosen(name) {
			return true
		}
	}
	return false
}

func (s nameSet) sorted() []string { return slices.Sorted(maps.Keys(s)) }

func (s nameSet) String() string { return "{" + strings.Join(s.sorted(), " ") + "}" }

// covers reports whether name is one of the paths or below one.
func (s nameSet) covers(name string) bool {
	return s.has(func(member string) bool { return within(name, member) })
}

// meets reports whether name is one of the paths, below one or above one.
func (s nameSet) meets(name string) bool {
	return s.has(func(member string) bool { return within(name, member) || within(member, name) })
}

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}
