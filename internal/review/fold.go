package review

import (
	"fmt"
	"strings"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
)

// Line is one change, or all the changes in a directory that git ignores.
type Line struct {
	*Change
	Dir    string
	Inside []*Change
}

// Fewer changes than this are listed one by one.
const smallestFold = 4

// Fold gathers the changes in each git-ignored directory into one line. A risky
// change, or one that the host made too, keeps a line of its own.
func (r *Review) Fold(changes []*Change) []Line {
	tops := map[string]string{r.Root: "", "/": ""} // a directory's topmost ignored one
	var top func(dir string) string
	top = func(dir string) string {
		found, known := tops[dir]
		if !known {
			if found = top(tree.Parent(dir)); found == "" && r.Ignored(dir, true) {
				found = dir
			}
			tops[dir] = found
		}
		return found
	}
	dirOf := func(change *Change) string {
		switch {
		case change.Risk != "" || change.BothSides || change.Repository != "" || change.Class != ledger.Project:
			return ""
		case change.From != "" && top(tree.Parent(change.From)) == "":
			return ""
		case change.IsDir():
			return top(change.Path)
		}
		return top(tree.Parent(change.Path))
	}
	folds := map[string][]*Change{}
	for _, change := range changes {
		if dir := dirOf(change); dir != "" {
			folds[dir] = append(folds[dir], change)
		}
	}
	var lines []Line
	for _, change := range changes {
		switch dir := dirOf(change); {
		case len(folds[dir]) < smallestFold:
			lines = append(lines, Line{Change: change})
		case folds[dir][0] == change:
			lines = append(lines, Line{Dir: dir, Inside: folds[dir]})
		}
	}
	return lines
}

// Tally counts the files of some changes, such as "120 new, 2 modified".
func Tally(changes []*Change) string {
	var counts [3]int
	for _, change := range changes {
		switch {
		case change.IsDir() && change.Repository == "":
		case change.Kind == Added:
			counts[0]++
		case change.Kind == Deleted:
			counts[2]++
		default:
			counts[1]++
		}
	}
	var parts []string
	for i, word := range []string{"new", "modified", "deleted"} {
		if counts[i] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[i], word))
		}
	}
	if len(parts) == 0 {
		return "only directories"
	}
	return strings.Join(parts, ", ")
}

// Display is a path as a person would write it in the project. It is not escaped.
func (r *Review) Display(path string) string {
	switch {
	case path != r.Root && r.Root != "/" && tree.Within(path, r.Root):
		return path[len(r.Root)+1:]
	case r.Policy.Home != "/" && tree.Within(path, r.Policy.Home):
		return "~" + path[len(r.Policy.Home):]
	}
	return path
}

// Label names a change's path, or both paths of a rename. It is not escaped.
func (r *Review) Label(change *Change) string {
	label := r.Display(change.Path)
	switch {
	case change.From != "":
		return r.Display(change.From) + " -> " + label
	case change.IsDir() && change.Repository == "":
		return label + "/"
	}
	return label
}
