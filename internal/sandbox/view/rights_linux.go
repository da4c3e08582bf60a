package view

import (
	"cmp"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// The errors here are those that the namespaces isolation gives: EROFS from a read-only mount,
// EBUSY from a mount point, and EACCES from Landlock or the mask layer.

// grantsAny reports whether the plan grants one of some rights at path.
func (v *View) grantsAny(path string, access plan.Access) bool {
	for _, grant := range v.grants {
		if grant.Access&access != 0 && tree.Within(path, grant.Path) {
			return true
		}
	}
	return false
}

func (v *View) needs(path string, access plan.Access) error {
	if !v.grantsAny(path, access) {
		return unix.EACCES
	}
	return nil
}

// checkWritable fails unless the sandbox may change the entry itself, or make it.
func (v *View) checkWritable(e *entry) error {
	if !e.mount.isWritable() || v.covers.hidesStage(e.path) || e.mount.isHosts() && v.isProtected(e.path, e.isDir()) {
		return unix.EROFS
	}
	return nil
}

// checkChange fails unless the sandbox may change an entry's contents or attributes.
func (v *View) checkChange(e *entry) error {
	shown := v.show(e)
	switch {
	case isClosed(shown):
		return unix.EACCES
	case shown.Kind.Hides() && !shown.LeadsOn && e.mount.kind != staged:
		return unix.EROFS
	}
	if err := v.checkWritable(e); err != nil {
		return err
	}
	return v.needs(e.path, plan.Modify)
}

// checkRemove fails unless the sandbox may take an entry's name away, or give it to another.
func (v *View) checkRemove(c Caller, e *entry) error {
	if err := v.checkWritable(e); err != nil {
		parent := entry{path: tree.Parent(e.path), mount: v.mountOf(tree.Parent(e.path)), fd: e.fd}
		if parent.st.Mode = unix.S_IFDIR; v.checkWritable(&parent) == nil {
			return unix.EBUSY
		}
		return err
	}
	if e.path == e.mount.path {
		return unix.EBUSY
	}
	// In the stage a hidden file can be removed: git must be able to, and the host's is safe.
	if shown := v.show(e); shown.Kind.Hides() && (e.mount.kind != staged || e.isDir() && shown.Kind == mask.Refused) {
		return unix.EBUSY
	}
	if err := v.needs(tree.Parent(e.path), plan.Modify); err != nil {
		return err
	}
	return v.checkDirWritable(c, e)
}

// checkCreate fails unless the sandbox may make the entry, which is not there.
func (v *View) checkCreate(c Caller, e *entry) error {
	dirErr := v.checkDirWritable(c, e)
	if tree.Missing(dirErr) {
		return dirErr
	}
	if err := cmp.Or(v.checkWritable(e), dirErr); err != nil {
		return err
	}
	return v.needs(e.path, plan.Create)
}

// checkDirWritable applies the mode and the owner of the directory that holds an entry. The
// stage's directories are all the user's, so the kernel cannot do that for one that stands for another user's.
func (v *View) checkDirWritable(c Caller, e *entry) error {
	dir, err := v.lookupDir(c, tree.Parent(e.path))
	if err != nil {
		return err
	}
	defer dir.close()
	if e.mount.kind != staged {
		return nil
	}
	owned := &dir
	if below := v.mergedWith(&dir); below.exists() {
		defer below.close()
		if !v.owns(&below) {
			owned = &below
		}
	}
	if owned.st.Mode&unix.S_ISVTX != 0 && e.exists() && !v.owns(owned) && !v.owns(e) {
		return unix.EPERM
	}
	return v.checkMode(owned, unix.W_OK|unix.X_OK)
}

// owns reports whether the sandbox has an owner's rights to a staged entry. Root has them to all of the project.
func (v *View) owns(e *entry) bool {
	return e.st.Uid == v.uid || v.uid == 0 && e.mount.kind == staged && tree.Within(e.path, v.Judge.Policy().Root)
}

// checkMode applies an entry's mode. A staged file is writable even if the host's is on a read-only file system.
func (v *View) checkMode(e *entry, wanted uint32) error {
	if e.mount.kind == staged && v.owns(e) {
		if e.st.Mode>>6&wanted != wanted {
			return unix.EACCES
		}
		return nil
	}
	return unix.Faccessat(v.ownFDs, strconv.Itoa(e.fd), wanted, unix.AT_EACCESS)
}

// Access answers access(2).
func (v *View) Access(c Caller, path Path, wanted uint32) error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return err
	}
	defer e.close()
	if wanted == unix.F_OK {
		return nil
	}
	if isClosed(v.show(&e)) {
		return unix.EACCES
	}
	if wanted&unix.W_OK != 0 && e.held == nil && (e.isDir() || e.is(unix.S_IFREG)) && e.mount.kind != ownProcesses {
		if err := v.checkChange(&e); err != nil {
			return err
		}
	}
	if below := v.mergedWith(&e); below.exists() {
		defer below.close()
		if !v.owns(&below) {
			return v.checkMode(&below, wanted)
		}
	}
	return v.checkMode(&e, wanted)
}
