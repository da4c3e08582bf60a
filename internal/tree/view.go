package tree

// View is what escrow needs of the files that a sandbox sees. It is a Tree if the kernel has them all in one directory.
type View interface {
	Contents
	Stat(path string) (Stat, error)
	Names(path string) ([]string, error)
	Born(path string) int64

	Create(path string, node Node) error
	Replace(path string, node Node) error
	Overwrite(path string, node Node) error
	Chmod(path string, mode uint16) error
	Rename(path, newName string) error
	Link(existing, path string) error
	Remove(path string) error

	ForkView() View
	Forget()
}

// ForkView is Fork for a caller that has a View.
func (t *Tree) ForkView() View { return t.Fork() }
