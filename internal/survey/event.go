package survey

// watchReason is a set of reasons for watching a directory.
type watchReason uint8

const (
	watchTree     watchReason = 1 << iota // it is in a searched tree
	watchExtra                            // the caller wants its changes
	watchAncestor                         // it is on the way to a path that a rule names
)

type change uint8

const (
	arrived change = iota // created or moved in
	left                  // removed or moved out
	altered               // its attributes
	written               // its contents
)

// event is a change to a name in a watched directory.
type event struct {
	dir, name string
	isDir     bool
	change    change
	reasons   watchReason
}

// Change is all that the host has done to one path.
type Change struct {
	// Arrived says that something was created at the path or moved to it, and Left that something was removed or moved away.
	Arrived, Left bool
	Written       bool // in place
	Altered       bool // its mode, owner or times
	// New says that the first thing to happen was an arrival, so that the path may not have existed before.
	New bool
}

// Then returns c followed by a later change.
func (c Change) Then(later Change) Change {
	return Change{
		Arrived: c.Arrived || later.Arrived, Left: c.Left || later.Left, Written: c.Written || later.Written, Altered: c.Altered || later.Altered,
		New: c.New || c == Change{} && later.New,
	}
}

func (e event) asChange() Change {
	return Change{Arrived: e.change == arrived, Left: e.change == left, Written: e.change == written, Altered: e.change == altered, New: e.change == arrived}
}
