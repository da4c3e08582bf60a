package survey

// role is why a directory is watched.
type role uint8

const (
	roleTree  role = 1 << iota // it is in a searched tree
	roleExtra                  // the caller wants its changes
	roleGuard                  // it is on the way to a path that a rule names
)

type change uint8

const (
	arrived change = iota // created or moved in
	left                  // removed or moved out
	altered               // its contents or attributes
)

// event is a change to a name in a watched directory.
type event struct {
	dir, name string
	isDir     bool
	change    change
	roles     role
}
