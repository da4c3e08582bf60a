package plan

import (
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Findings are the facts about the host's files that Compile needs. Package
// survey gathers them.
type Findings struct {
	// Policy is the surveyed policy, with the exemptions and the rules that
	// follow from what was found. It is the one to enforce and to ask.
	Policy *policy.Policy
	// Points are the existing paths at which a verdict can differ from that of
	// the directory above, in any order. A path may be listed more than once.
	Points []Point
	// Missing are the write rules whose path does not exist.
	Missing []Missing
	// Searched are the directories in which `**` patterns were looked for. The mask layer spares the rest that search.
	Searched []string
	// Partial says that the layer will hide more than has been found.
	Partial bool
	// LinkTargets are the paths that are denied only because a denied symlink leads to them.
	LinkTargets []string
	// ProtectedLinks are protected paths that are symlinks.
	ProtectedLinks []string
	// ForeignDirs are the directories in and above the project whose owner or
	// group is not the caller's, and ForeignFiles says that it has such files.
	ForeignDirs  []string
	ForeignFiles bool
}

// Point is a path that exists and has no symlink in it.
type Point struct {
	Path  string
	Facts Facts
}

// Facts is what is known about a Point.
type Facts uint16

// The facts about a Point.
const (
	IsDir    Facts = 1 << iota
	IsDevice       // a character or block device
	IsSocket
	Granted             // named by a rule that allows something
	Listening           // a socket that a host process has bound
	Loader              // the dynamic loader of allowed programs
	Unsearched          // a directory that could not be listed, but may be entered
	DeniedAncestor      // a denied directory above a grant that lifts the deny
	BehindProtectedLink // the target of a protected symlink
	Tracked             // git tracks it, or something below it
	HardLinked          // a file with another name
	SharedFromRun       // see policy.Policy
)

// Has reports whether any of facts holds for p.
func (p Point) Has(facts Facts) bool { return p.Facts&facts != 0 }

// Target is p as a policy takes it.
func (p Point) Target() policy.Target { return policy.Target{Path: p.Path, Dir: p.Has(IsDir)} }

// Missing is a path that a write rule names, and the nearest directory above
// it that exists.
type Missing struct {
	Path   string `json:"path"`
	Parent string `json:"parent"`
}

// inTreeOrder sorts points so that each directory is directly followed by what
// is below it, and merges those with the same path.
func inTreeOrder(points []Point) []Point {
	slices.SortFunc(points, func(a, b Point) int { return tree.Compare(a.Path, b.Path) })
	merged := points[:0]
	for _, point := range points {
		if last := len(merged) - 1; last >= 0 && merged[last].Path == point.Path {
			merged[last].Facts |= point.Facts
		} else {
			merged = append(merged, point)
		}
	}
	return merged
}
