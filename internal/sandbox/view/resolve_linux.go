package view

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// Path is a path argument.
type Path = seccomp.Path

// mostLinks is the kernel's limit on the links in one path.
const mostLinks = 40

// A walk follows one path argument as the kernel would. See path_resolution(7).
type walk struct {
	*View
	caller Caller
	limits uint64 // openat2's RESOLVE_ flags

	root     string
	dir      string // where it has come to
	rest     string
	links    int
	stepwise bool // take one name at a time, to find a link
}

// resolve needs the mutex. A missing last name is no error.
func (v *View) resolve(c Caller, path Path) (entry, error) { return v.resolveWithin(c, path, 0) }

// resolveExisting is resolve for a call that needs the file.
func (v *View) resolveExisting(c Caller, path Path) (entry, error) {
	e, err := v.resolve(c, path)
	if err == nil && !e.exists() {
		err = unix.ENOENT
	}
	return e, err
}

// resolveInDir is resolve for a call that needs the file's directory.
func (v *View) resolveInDir(c Caller, path Path) (entry, error) {
	e, err := v.resolve(c, path)
	if err == nil && !e.exists() && !e.parent.inStage {
		var dir entry
		dir, err = v.lookupDir(c, tree.Parent(e.path))
		dir.close()
	}
	return e, err
}

func (v *View) resolveWithin(c Caller, path Path, limits uint64) (entry, error) {
	if path.Name == "" {
		return v.resolveDescriptor(c, path.DirFD)
	}
	w := walk{View: v, caller: c, limits: limits, root: "/", dir: "/", rest: path.Name}
	scoped := limits&(unix.RESOLVE_BENEATH|unix.RESOLVE_IN_ROOT) != 0
	var err error
	if path.Name[0] != '/' || scoped {
		if w.dir, err = v.startingDir(c, path.DirFD); scoped {
			w.root = w.dir
		}
	}
	if err == nil {
		err = w.enter(path.Name)
	}
	if err != nil {
		return entry{fd: -1}, err
	}
	return w.run(!path.NoFollow)
}

// enter starts again from the root if name is absolute.
func (w *walk) enter(name string) error {
	if name[0] != '/' {
		return nil
	}
	if w.limits&unix.RESOLVE_BENEATH != 0 {
		return unix.EXDEV
	}
	w.dir = w.root
	return nil
}

// takeNames takes as many plain names off the rest as one lookup can have, and returns the path that they lead to.
func (w *walk) takeNames() (path string, err error) {
	path = w.dir
	if rest := strings.TrimLeft(w.rest, "/"); !w.stepwise && isPlain(rest) {
		w.rest = ""
		return tree.Join(path, rest), nil
	}
	for taken := 0; ; {
		rest := strings.TrimLeft(w.rest, "/")
		name, _, _ := strings.Cut(rest, "/")
		isDots := name == "." || name == ".."
		if name == "" || taken > 0 && (isDots || w.stepwise) {
			return path, nil
		}
		switch w.rest = rest[len(name):]; {
		case !isDots:
			path = tree.Join(path, name)
			taken++
		case name == ".." && path != w.root:
			path = tree.Parent(path)
		case name == ".." && w.limits&unix.RESOLVE_BENEATH != 0:
			return "", unix.EXDEV
		}
	}
}

// isPlain reports whether a relative path is sure to have only ordinary names.
func isPlain(path string) bool {
	return path != "" && path[0] != '.' && path[len(path)-1] != '/' && !strings.Contains(path, "/.") && !strings.Contains(path, "//")
}

func (w *walk) run(followLast bool) (entry, error) {
	for {
		before := w.rest
		path, err := w.takeNames()
		if err != nil {
			return entry{fd: -1}, err
		}
		e, err := w.lookup(w.caller, path)
		switch {
		case errors.Is(err, errNotPlain) && !w.stepwise:
			w.rest, w.stepwise = before, true
			continue
		case errors.Is(err, errNotPlain):
			return e, unix.ENOTDIR
		case err != nil:
			return e, err
		}
		// A slash or a dot after a name asks for a directory.
		needsDir, isLast := w.rest != "" || path == w.dir, strings.Trim(w.rest, "/") == ""
		if e.is(unix.S_IFLNK) && (needsDir || followLast) {
			if e, err = w.follow(e); err != nil {
				return e, err
			} else if !e.exists() {
				continue
			}
		}
		switch {
		case isLast && (!needsDir || e.isDir() || !e.exists()):
			return e, nil
		case !e.exists():
			return e, unix.ENOENT
		case !e.isDir():
			e.close()
			return e, unix.ENOTDIR
		}
		w.dir = e.path
		e.close()
	}
}

// follow closes a link. It returns the file if the link is one of /proc's that lead straight to one, and otherwise puts the target before the rest.
func (w *walk) follow(link entry) (entry, error) {
	defer link.close()
	none := entry{fd: -1}
	isMagic := link.mount.kind == ownProcesses && tree.Parent(link.path) != "/proc"
	w.links++
	switch {
	case w.links > mostLinks, w.limits&unix.RESOLVE_NO_SYMLINKS != 0, isMagic && w.limits&unix.RESOLVE_NO_MAGICLINKS != 0:
		return none, unix.ELOOP
	case isMagic && w.root != "/":
		return none, unix.EXDEV
	case isMagic:
		return w.resolveMagicLink(w.caller, strings.TrimPrefix(link.path, "/proc/"))
	}
	target, err := w.readLink(w.caller, &link)
	if err != nil || target == "" { // /proc/self is that to a thread that has gone
		return none, cmp.Or(err, error(unix.ENOENT))
	}
	w.dir, w.rest, w.stepwise = tree.Parent(link.path), target+w.rest, false
	return none, w.enter(target)
}

func (v *View) readLink(c Caller, link *entry) (string, error) {
	if link.mount.kind == ownProcesses && link.held == nil {
		return v.readProcLink(c, link)
	}
	return tree.ReadlinkAt(link.fd, "")
}

// Readlink answers readlink(2).
func (v *View) Readlink(c Caller, path Path) (string, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	path.NoFollow = true
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return "", err
	}
	defer e.close()
	if !e.is(unix.S_IFLNK) {
		return "", unix.EINVAL
	}
	return v.readLink(c, &e)
}

// Resolve says where a path argument leads, if its directory is there.
func (v *View) Resolve(thread int, path Path) (sandbox.Place, bool) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	c := Caller{Thread: thread}
	e, err := v.resolveInDir(c, path)
	if err != nil && !path.NoFollow { // a link that leads nowhere is a place too
		path.NoFollow = true
		e, err = v.resolveInDir(c, path)
	}
	if err == nil && e.held != nil && e.held.isBehind {
		e.close()
		e, err = v.resolveSubject(c, path)
	}
	defer e.close()
	if err != nil || e.held != nil && !e.held.isShown {
		return sandbox.Place{}, false
	}
	return sandbox.Place{Path: e.path, Type: e.kind(), Mount: uint64(slices.Index(v.mounts, e.mount))}, true
}
