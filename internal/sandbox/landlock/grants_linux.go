package landlock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

func (s *Sandbox) grant(rules *sandbox.Ruleset) (err error) {
	for _, grant := range slices.Concat(s.Plan.Grants, s.builtinGrants()) {
		err = errors.Join(err, s.allow(rules, grant, s.Plan.Holes))
	}
	for _, grant := range s.Plan.CopyGrants {
		grant.Path = filepath.Join(s.Copy, grant.Path)
		err = errors.Join(err, s.allow(rules, grant, nil))
	}
	return err
}

// builtinGrants are the grants that every sandbox has. /dev/pts is not among them: the user's terminals are there.
func (s *Sandbox) builtinGrants() []plan.Grant {
	grants := []plan.Grant{
		{Path: "/proc", Access: plan.Read}, {Path: "/dev", Access: plan.List},
		{Path: s.Executable, Access: plan.Read | plan.Execute},
		{Path: s.Own, Access: plan.Read | plan.Connect},
		{Path: s.Own + strings.TrimPrefix(sandbox.SSHDir, sandbox.RunDir), Access: plan.Execute},
		{Path: s.Runtime, Access: plan.Modify | plan.Create},
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx"} {
		grants = append(grants, plan.Grant{Path: "/dev/" + name, Access: plan.Read | plan.Modify | plan.Control})
	}
	if path, err := filepath.EvalSymlinks("/etc/resolv.conf"); err == nil && s.Plan.UDP && tree.Within(path, "/run") {
		grants = append(grants, plan.Grant{Path: path, Access: plan.Read})
	}
	return grants
}

// allow adds one grant to the rules. It follows no symbolic link, because the sandbox may have put one on a path
// in the copy.
func (s *Sandbox) allow(rules *sandbox.Ruleset, grant plan.Grant, holes []plan.Hole) error {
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
func allowAround(rules *sandbox.Ruleset, fd int, grant plan.Grant, holes []plan.Hole) error {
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
