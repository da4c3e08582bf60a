package commit

import (
	"os"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// The history holds no owners, groups or extended attributes. What a commit writes takes them
// from the host's entry that it succeeds, as after an edit or a rename. A mode means something
// else beside another ACL or group, so where those do not carry over, the mode is narrowed.

func (w *write) readOwnership(host tree.Reader) {
	if w.host.Type == tree.Absent || w.onlyMode() {
		return
	}
	if w.had = host.OwnershipOf(w.path, w.host); w.gets == nil && w.host.Type == w.after.Type {
		w.gets = w.had
	}
}

// assignOwnership decides whose ownership each write gets, and narrows the modes that would give anyone more access.
func (p *Plan) assignOwnership() {
	a := &access{Plan: p, written: make(map[string]*write, len(p.writes)), defaults: map[string]tree.ACL{}, suspected: map[*write][]tree.ACL{}}
	a.groups = sync.OnceValue(func() []int {
		groups, _ := os.Getgroups() // without them, only more modes are narrowed
		return append(groups, os.Getegid())
	})
	for _, w := range p.writes {
		a.written[w.path] = w
	}
	a.findOrigins()
	staged := p.stagedACLs()
	for i, w := range p.writes {
		if w.after.Type != tree.Absent && w.after.Type != tree.Symlink {
			w.after.Mode = a.narrowedMode(w, staged[i])
		}
	}
}

// stagedACLs returns the ACL that the sandbox's file has, for each write.
func (p *Plan) stagedACLs() []tree.ACL {
	acls := make([]tree.ACL, len(p.writes))
	_ = tree.Parallel(len(p.writes), func(from, to int) error {
		files := p.review.Staged.ForkReader()
		defer files.Forget()
		for i := from; i < to; i++ {
			acls[i] = files.ACL(p.writes[i].path, tree.AccessACL)
		}
		return nil
	})
	return acls
}

// access works out who may use what a commit writes.
type access struct {
	*Plan
	written  map[string]*write
	defaults map[string]tree.ACL // that each directory will pass on
	groups   func() []int        // the caller's
	// suspected are the ACLs of the host's files that a write may have been made from.
	suspected map[*write][]tree.ACL
}

func (a *access) narrowedMode(w *write, staged tree.ACL) uint16 {
	mode := w.after.Mode
	for _, acl := range a.suspected[w] {
		mode = acl.ModeWithout(mode)
	}
	var future tree.ACL
	switch dir := tree.Parent(w.path); {
	case w.onlyMode():
		future = a.review.Host.ACL(w.path, tree.AccessACL)
	case w.gets != nil:
		future = w.gets.ACL(tree.AccessACL)
	default:
		// A file that was made without its directory's default ACL gets no more than it would have with it.
		if future = a.defaultACL(dir); future != "" && a.review.Staged.ACL(dir, tree.DefaultACL) == "" {
			mode = future.Limit(mode)
		}
	}
	// The sandbox's own ACL is not committed, and the mode's group bits were its mask.
	if staged != "" && future == "" {
		mode = staged.ModeWithout(mode)
	} else if staged != "" && !staged.SameEntries(future) {
		mode = future.Limit(mode)
	}
	if w.gets != nil && !a.mayGiveGroup(w) {
		mode = tree.ModeForAnotherGroup(mode)
	}
	return mode
}

func (a *access) defaultACL(dir string) tree.ACL {
	acl, known := a.defaults[dir]
	if known {
		return acl
	}
	switch w := a.written[dir]; {
	case w == nil || w.onlyMode():
		acl = a.review.Host.ACL(dir, tree.DefaultACL)
	case w.gets != nil:
		acl = w.gets.ACL(tree.DefaultACL)
	default:
		acl = a.defaultACL(tree.Parent(dir))
	}
	a.defaults[dir] = acl
	return acl
}

// mayGiveGroup reports whether a write will have the group that it is to get.
func (a *access) mayGiveGroup(w *write) bool {
	return os.Geteuid() == 0 || slices.Contains(a.groups(), int(w.gets.GID)) || w.gets.GID == a.groupOfNew(w.path)
}

// groupOfNew is the group that a new entry at path has by itself.
func (a *access) groupOfNew(path string) uint32 {
	for path != "/" {
		path = tree.Parent(path)
		if stat, _ := a.review.Host.Stat(path); stat.Type == tree.Dir && stat.PassesGroupOn() {
			return stat.GID
		} else if stat.Type == tree.Dir {
			break
		}
	}
	return uint32(os.Getegid())
}

// initialMode keeps what is built closed to others until own has given it its group and ACL.
func (b placed) initialMode(mode uint16) uint16 {
	if b.gets == nil {
		return mode
	}
	return mode&0o100 | 0o600
}

// own gives what was built its ownership, and then its mode.
func (b placed) own(host *tree.Tree, mode uint16) error {
	if b.gets == nil {
		return nil
	}
	return host.SetOwnership(b.at, b.gets, mode)
}
