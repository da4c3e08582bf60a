package review

import (
	"fmt"

	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// FoldWhole gathers each directory that was added or deleted with at least
// smallest changes in it into one line, whose Change is the directory's own.
// As in Fold, what needs a second look keeps its line.
func FoldWhole(lines []Line, smallest int) []Line {
	var folded []Line
	for i := 0; i < len(lines); {
		top, end := lines[i].Change, i+1
		if top == nil || !top.IsDir() || top.Repository != "" || top.Risk != "" || top.BothSides || top.Kind != Added && top.Kind != Deleted {
			folded, i = append(folded, lines[i]), end
			continue
		}
		whole, apart := Line{Change: top, Dir: top.Path, Inside: []*Change{top}}, []Line(nil)
		for ; end < len(lines) && tree.Within(lines[end].path(), top.Path); end++ {
			if line := lines[end]; line.Change != nil && line.Kind == top.Kind && line.Risk == "" && !line.BothSides && line.Repository == "" {
				whole.Inside = append(whole.Inside, line.Change)
			} else {
				apart = append(apart, line)
			}
		}
		if len(whole.Inside) > smallest {
			folded = append(append(folded, whole), apart...)
		} else {
			folded = append(folded, lines[i:end]...)
		}
		i = end
	}
	return folded
}

func (l Line) path() string {
	if l.Change == nil {
		return l.Dir
	}
	return l.Path
}

// WithoutImpliedDirs leaves out the new and deleted directories that another change's path already shows.
func WithoutImpliedDirs(lines []Line) []Line {
	parents := map[string]bool{}
	for _, line := range lines {
		parents[tree.Parent(line.path())] = true
		if line.Change != nil && line.From != "" {
			parents[tree.Parent(line.From)] = true
		}
	}
	var kept []Line
	for _, line := range lines {
		implied := line.Inside == nil && parents[line.Path] && line.Repository == "" && line.Risk == "" && !line.BothSides
		if !implied || line.Kind != Added && line.Kind != Deleted {
			kept = append(kept, line)
		}
	}
	return kept
}

// Note describes a change that a count of lines would not, or is "". It is not escaped.
func (r *Review) Note(change *Change) string {
	switch {
	case change.Repository != "":
		return change.Repository
	case change.New.Type == tree.Symlink:
		target, _ := r.Ledger.Contents.Bytes(change.New)
		return "link to " + string(target)
	case change.New.SameAs != "" && change.New.SameAs != change.Path && change.Kind != Renamed:
		return "hard link to " + r.Display(change.New.SameAs)
	case change.Kind == Mode:
		return fmt.Sprintf("%03o -> %03o", change.Old.Mode, change.New.Mode)
	}
	return ""
}

// Measure gives the lines that a change adds and removes, or if it is not to text the file's size.
func (r *Review) Measure(change *Change) string {
	measure := text.Size(change.Size())
	if added, removed, isText := r.Lines(change); isText {
		measure = fmt.Sprintf("+%d -%d", added, removed)
	}
	if change.Kind == Modified && change.Old.Mode != change.New.Mode {
		measure += fmt.Sprintf(", %03o -> %03o", change.Old.Mode, change.New.Mode)
	}
	return measure
}

// Size is that of the new version, or of a deleted one.
func (c *Change) Size() int64 {
	if c.Kind == Deleted {
		return c.Old.Size
	}
	return c.New.Size
}
