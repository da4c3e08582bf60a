package landlock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

// A granter is the part of a sandbox.Ruleset that takes grants.
type granter interface {
	Allow(fd int, access plan.Access) error
}

// programGrants are the Landlock rules of a sandbox with a supervisor. The kernel opens a program by itself, and nothing else.
type programGrants struct {
	rules  *sandbox.Ruleset
	inodes map[[2]uint64]bool // those that have a rule, with their devices
}

// Allow also notes which file has the rule.
func (g programGrants) Allow(fd int, access plan.Access) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if access&plan.Execute == 0 || st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o111 == 0 {
		return nil
	}
	g.inodes[[2]uint64{st.Dev, st.Ino}] = true
	return g.rules.Allow(fd, access)
}

// reach reports whether the rules let a file of the host's be run.
func (g programGrants) reach(path string) bool {
	// From the top, where most rules are.
	for end := 1; end <= len(path); end++ {
		var st unix.Stat_t
		if (end == 1 || end == len(path) || path[end] == '/') && unix.Lstat(path[:end], &st) == nil && g.inodes[[2]uint64{st.Dev, st.Ino}] {
			return true
		}
	}
	return false
}

func (s *Sandbox) grantPrograms() (err error) {
	const run = plan.Read | plan.Execute
	s.programs.inodes = map[[2]uint64]bool{}
	if s.programs.rules, err = sandbox.NewRuleset(s.Plan.LandlockABI, true); err != nil {
		return err
	}
	own := []string{s.Executable, s.View.ProgramsDir(), s.View.Real(sandbox.RunDir)}
	for _, grant := range s.Plan.Grants {
		if grant.Access&plan.Execute == 0 {
			continue
		}
		err = errors.Join(err, s.allow(s.programs, plan.Grant{Path: grant.Path, Access: run}, s.Plan.Holes))
		if grant.Path == "/" {
			own = append(own, s.View.Own)
		}
		if slices.ContainsFunc(s.Plan.Mounts, func(m plan.Mount) bool {
			return m.Kind == plan.Stage && (tree.Within(m.Path, grant.Path) || tree.Within(grant.Path, m.Path))
		}) {
			own = append(own, s.View.Upper)
		}
	}
	for _, path := range own {
		err = errors.Join(err, s.allow(s.programs, plan.Grant{Path: path, Access: run}, nil))
	}
	return err
}

// allow adds one grant to the rules. It follows no symbolic link, because the sandbox may have put one on a path
// in the copy.
func (s *Sandbox) allow(rules granter, grant plan.Grant, holes []plan.Hole) error {
	fd, err := unix.Openat2(s.procFS.Root, "."+grant.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		err = allowAround(rules, fd, grant, holes)
		_ = unix.Close(fd)
	}
	if err != nil && !isInaccessible(err) {
		return fmt.Errorf("grant %s: %w", grant.Path, err)
	}
	return nil
}

// isInaccessible reports whether a path needs no grant, because not even escrow can get to it.
func isInaccessible(err error) bool {
	return tree.Missing(err) || errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.EBADFD)
}

// allowAround adds a grant without the holes below it. Landlock can only grant access, so a directory with a
// hole below it gets no right to read or execute files. Each of its other entries gets a grant of its own
// instead.
func allowAround(rules granter, fd int, grant plan.Grant, holes []plan.Hole) error {
	const withheld = plan.Read | plan.Execute
	var below []plan.Hole
	for _, hole := range holes {
		if hole.Path != grant.Path && tree.Within(hole.Path, grant.Path) {
			below = append(below, hole)
		}
	}
	stat, err := tree.StatOpen(fd)
	if err != nil || stat.Type == tree.Symlink {
		return err
	}
	if len(below) == 0 || grant.Access&withheld == 0 || stat.Type != tree.Dir {
		return rules.Allow(fd, grant.Access)
	}
	whole := grant.Access &^ withheld
	if grant.Access&plan.Read != 0 && !slices.ContainsFunc(below, func(hole plan.Hole) bool { return hole.Dir }) {
		whole |= plan.List
	}
	if err := rules.Allow(fd, whole); err != nil {
		return err
	}
	for _, name := range namesIn(fd, grant.Path, below) {
		entry := plan.Grant{Path: tree.Join(grant.Path, name), Access: grant.Access & withheld}
		if slices.ContainsFunc(below, func(hole plan.Hole) bool { return hole.Path == entry.Path }) {
			continue
		}
		child, err := unix.Openat(fd, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			err = allowAround(rules, child, entry, below)
			_ = unix.Close(child)
		}
		if err != nil && !isInaccessible(err) {
			return err
		}
	}
	return nil
}

// namesIn lists a directory or, if that is not allowed, the names in it that lead to holes.
func namesIn(fd int, dir string, holes []plan.Hole) (names []string) {
	if listed, err := tree.OpenDirAt(fd, "."); err == nil {
		file := os.NewFile(uintptr(listed), dir)
		defer file.Close()
		names, _ = file.Readdirnames(0) // an entry that is missed gets no grant, which is safe
		return names
	}
	for _, hole := range holes {
		for tree.Parent(hole.Path) != dir {
			hole.Path = tree.Parent(hole.Path)
		}
		names = append(names, filepath.Base(hole.Path))
	}
	return slices.Compact(names)
}
