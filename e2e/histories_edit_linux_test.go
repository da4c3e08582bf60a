package e2e

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A historyEdit is one edit by either side:
//
//	append PATH TOKEN, write PATH TOKEN     add a line, or replace the text with one
//	insert PATH LINE TOKEN, cut PATH LINE   rewrite the file in place
//	save PATH LINE TOKEN                    inserts, and puts the new file in place by a rename
//	write-back PATH LINE TOKEN              inserts into the text that the command read when it began
//	touch PATH, chmod PATH MODE, mkdir PATH, symlink PATH TOKEN, remove PATH, rename PATH PATH, copy PATH PATH
//	hold PATH                               opens the file for appending, and keeps it open
//	git OPERATION TOKEN                     see gitScripts
type historyEdit struct {
	kind string
	args []string
}

func parseEdits(list string) (edits []historyEdit) {
	for text := range strings.SplitSeq(list, ";") {
		if words := strings.Fields(text); len(words) > 0 {
			edits = append(edits, historyEdit{words[0], words[1:]})
		}
	}
	return edits
}

func (e historyEdit) String() string { return e.kind + " " + strings.Join(e.args, " ") }

func (e historyEdit) is(kinds ...string) bool { return slices.Contains(kinds, e.kind) }

func (e historyEdit) isStash() bool { return e.is("git") && e.args[0] == "stash" }

// paths returns the paths that the edit names.
func (e historyEdit) paths() nameSet {
	switch {
	case e.is("git"):
		return nameSet{}
	case e.is("rename", "copy"):
		return setOf(e.args...)
	}
	return setOf(e.args[0])
}

// tokens returns the token that the edit writes, if it has one.
func (e historyEdit) tokens() nameSet { return tokensIn(e.args[len(e.args)-1]) }

// unlinks reports whether the edit may take a file's name away from it.
func (e historyEdit) unlinks(name string) bool {
	return e.isStash() || e.is("save", "remove", "rename") && e.paths().covers(name)
}

// operation returns the calls that make the edit for a writer who has read tree.
// It reports false if the edit needs a file and the tree has none.
func (e historyEdit) operation(tree nodeTree) (fileOp, bool) {
	op, last := fileOp{kind: e.kind, path: e.args[0]}, e.args[len(e.args)-1]
	node := tree[op.path]
	switch e.kind {
	case "append", "write":
		op.arg = last + "\n"
	case "insert", "save", "write-back", "cut":
		lines := slices.Collect(strings.Lines(node.Text))
		at, _ := strconv.Atoi(e.args[1])
		// No file is ever empty, since a review takes two empty files for a rename.
		if !node.isFile() || e.is("cut") && len(lines) < 2 {
			return op, false
		}
		if e.is("cut") {
			lines = slices.Delete(lines, at%len(lines), at%len(lines)+1)
		} else {
			lines = slices.Insert(lines, at%(len(lines)+1), last+"\n")
		}
		if op.arg, op.mode = strings.Join(lines, ""), uint32(node.Mode); !e.is("save") {
			op.kind = "write"
		}
	case "chmod":
		mode, _ := strconv.ParseUint(last, 8, 32)
		op.mode = uint32(mode)
	case "symlink":
		op.arg = "nowhere/" + last
	case "remove":
		op.kind = "removeall"
	case "rename":
		op.arg = last
	case "copy", "hold":
		op.arg = last
		return op, node.isFile()
	}
	return op, true
}

// applyEdit adds to fileOp.apply the operations that only histories have. It returns "ok" or an error's text.
func applyEdit(op fileOp, project string) string {
	name := filepath.Join(project, op.path)
	switch op.kind {
	case "save":
		err := os.WriteFile(name+"~", []byte(op.arg), fs.FileMode(op.mode))
		if err == nil {
			err = os.Rename(name+"~", name)
		}
		if err != nil {
			_ = os.Remove(name + "~") // it may not have been made
		}
		return resultOf(err)
	case "copy":
		return resultOf(copyAsCpDoes(name, filepath.Join(project, op.arg)))
	}
	return op.apply(project)
}

func resultOf(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err.Error()
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

// copyAsCpDoes uses copy_file_range where it can, which trusts the size that the kernel has cached.
func copyAsCpDoes(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
