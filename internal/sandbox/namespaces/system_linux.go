package namespaces

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

// Below /run. A mask is one of these, on a read-only mount so that its mode stays 0.
const (
	deniedFile = "escrow/denied"
	deniedDir  = "escrow/denied.d"
	pinsDir    = "escrow/pins"
	pinStack   = pinsDir + "/stack"
)

// Read-only keeps root from changing the host's node; the device itself stays writable.
const deviceAttributes = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC

// system is the sandbox's own /dev, /proc and /run, before they are attached.
type system struct {
	mounts   []piece
	replaced map[string]string // host files, and the names below /run that replace them
}

func (y *system) add(path string, source int, err error) error {
	y.mounts = append(y.mounts, piece{plan.Mount{Path: path}, source})
	return err
}

// fresh is a new tmpfs that is being filled. It keeps the first error.
type fresh struct {
	mount int
	path  string
	err   error
}

func newFresh(path string) *fresh {
	mount, err := newMount("tmpfs", inert, "mode=755")
	return &fresh{mount, path, err}
}

func (f *fresh) check(name string, err error) {
	if f.err == nil && !errors.Is(err, unix.EEXIST) {
		f.err = mountError("create", filepath.Join(f.path, name), err)
	}
}

func (f *fresh) dir(name string, mode uint32) {
	if parent := filepath.Dir(name); parent != "." {
		f.dir(parent, 0o755)
	}
	f.check(name, unix.Mkdirat(f.mount, name, mode))
}

func (f *fresh) file(name string, mode uint32, data []byte) {
	if parent := filepath.Dir(name); parent != "." {
		f.dir(parent, 0o755)
	}
	fd, err := unix.Openat(f.mount, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err == nil {
		if len(data) > 0 {
			_, err = unix.Write(fd, data)
		}
		_ = unix.Close(fd)
	}
	f.check(name, err)
}

func (f *fresh) link(name, target string) { f.check(name, unix.Symlinkat(target, f.mount, name)) }

// mountPoints makes room for the host's paths that belong in f.
func (f *fresh) mountPoints(mounts []plan.Mount) {
	for _, mount := range mounts {
		name, inside := strings.CutPrefix(mount.Path, f.path+"/")
		switch {
		case !inside || mount.Kind.Covers():
		case mount.Dir:
			f.dir(name, 0o755)
		default:
			f.file(name, 0o644, nil)
		}
	}
}

func (s *Sandbox) systemMounts(contents Contents) (y system, err error) {
	unix.Umask(0) // this thread's alone
	s.proc, err = newMount("proc", inert|unix.MOUNT_ATTR_NOEXEC)
	if err = errors.Join(y.add("/proc", s.proc, err), s.addDev(&y)); err != nil {
		return y, err
	}
	s.own = append(s.own,
		plan.Grant{Path: "/proc", Access: plan.Read | plan.Modify}, // a debugger writes to /proc/PID/mem
		plan.Grant{Path: "/dev", Access: plan.Read | plan.Modify | plan.Control},
		plan.Grant{Path: "/dev/shm", Access: plan.Create | plan.Connect},
		plan.Grant{Path: sandbox.RunDir, Access: plan.Read | plan.Execute | plan.Connect},
	)
	return y, s.addRun(&y, contents)
}

func (s *Sandbox) addDev(y *system) error {
	dev := newFresh("/dev")
	err := y.add("/dev", dev.mount, dev.err)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		dev.file(name, 0o644, nil)
		node, cloneErr := clone(unix.AT_FDCWD, "/dev/"+name, deviceAttributes)
		err = errors.Join(err, y.add("/dev/"+name, node, mountError("clone", "/dev/"+name, cloneErr)))
	}
	dev.dir("pts", 0o755)
	dev.dir("shm", 0o1777)
	dev.link("ptmx", "pts/ptmx")
	dev.link("fd", "/proc/self/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		dev.link(name, "/proc/self/fd/"+strconv.Itoa(fd))
	}
	dev.mountPoints(s.plan.Mounts)
	terminals, ptsErr := newMount("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620")
	return errors.Join(err, dev.err, y.add("/dev/pts", terminals, ptsErr))
}

// addRun hides the host's /run, where its daemons listen.
func (s *Sandbox) addRun(y *system, contents Contents) error {
	run := newFresh("/run")
	s.run = run.mount
	err := y.add("/run", run.mount, run.err)
	run.file(deniedFile, 0, nil)
	run.dir(deniedDir, 0)
	run.dir(pinsDir, 0)
	run.dir(pinStack, 0)
	run.mountPoints(s.plan.Mounts)
	// NixOS and Guix keep every program behind these links.
	for _, name := range []string{"current-system", "booted-system", "opengl-driver"} {
		if target, err := os.Readlink("/run/" + name); err == nil {
			run.link(name, target)
		}
	}
	y.replaced = map[string]string{}
	for path, data := range contents.Files() {
		// /etc/resolv.conf is often a link into /run, and then needs no mount.
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		name, inRun := strings.CutPrefix(path, "/run/")
		if !inRun {
			name = "escrow/files" + path
			y.replaced[path] = name
		}
		run.file(name, 0o644, data)
	}
	run.file(strings.TrimPrefix(sandbox.Executable, "/run/"), 0o755, nil)
	self, selfErr := os.Executable()
	if selfErr == nil {
		var program int
		program, selfErr = clone(unix.AT_FDCWD, self, readOnly)
		selfErr = y.add(sandbox.Executable, program, mountError("clone", self, selfErr))
	}
	if name, ok := strings.CutPrefix(filepath.Clean(contents.RuntimeDir), "/run/"); ok && !tree.Within(contents.RuntimeDir, sandbox.RunDir) {
		run.dir(name, 0o700)
		own := newFresh("/run/" + name)
		own.check("", unix.Fchmodat(own.mount, ".", 0o700, 0))
		own.mountPoints(s.plan.Mounts)
		err = errors.Join(err, y.add(own.path, own.mount, own.err))
		s.own = append(s.own, plan.Grant{Path: own.path, Access: plan.Read | plan.Modify | plan.Create | plan.Connect})
	}
	if err = errors.Join(err, run.err, selfErr); err != nil {
		return err
	}
	if err := contents.Listen(tree.ShortPath(run.mount, strings.TrimPrefix(sandbox.StepSocket, "/run/"))); err != nil {
		return err
	}
	return s.setRunWritable(false)
}

func (s *Sandbox) setRunWritable(writable bool) error {
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if writable {
		attributes = unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	}
	return mountError("set the mode of", "/run", unix.MountSetattr(s.run, "", unix.AT_EMPTY_PATH, &attributes))
}

// SetPolicy replaces the contents of sandbox.PolicyFile.
func (s *Sandbox) SetPolicy(data []byte) error {
	return s.inMounts(func() error {
		name := strings.TrimPrefix(sandbox.PolicyFile, "/run/")
		run := fresh{s.run, "/run", s.setRunWritable(true)}
		if run.file(name+".new", 0o644, data); run.err == nil {
			run.check(name, unix.Renameat(s.run, name+".new", s.run, name))
		}
		if run.err != nil {
			_ = unix.Unlinkat(s.run, name+".new", 0) // or the next try would take it for its own
		}
		return errors.Join(run.err, s.setRunWritable(false))
	})
}

func (s *Sandbox) attachSystem(y system) error {
	for _, p := range y.mounts {
		if err := s.attach(p.source, p.Path); err != nil {
			return err
		}
		if p.source != s.run && p.source != s.proc {
			_ = unix.Close(p.source)
		}
	}
	if os.Geteuid() != 0 {
		return nil
	}
	// Much of /proc asks only for uid 0, and not for a capability.
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if name := entry.Name(); err == nil && entry.Type() != fs.ModeSymlink && (name[0] < '0' || name[0] > '9') {
			err = s.cover(plan.Mount{Kind: plan.Protect, Path: "/proc/" + name})
		}
	}
	return err
}

// replaceFiles comes last, and leaves a masked file masked.
func (s *Sandbox) replaceFiles(replaced map[string]string) error {
	for path, name := range replaced {
		if stat, err := os.Lstat(path); err != nil || stat.Mode().Perm() == 0 {
			continue
		}
		source, err := clone(s.run, name, 0)
		if err != nil {
			return mountError("clone", name, err)
		}
		if err := s.place(piece{plan.Mount{Path: path}, source}); err != nil {
			return err
		}
	}
	return nil
}
