package namespaces

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/surroundings"
	"github.com/escrow/escrow/internal/tree"
)

// Paths below /run. A mask is a bind mount of deniedFile or deniedDir, read-only so
// that its mode stays 0. Pins are stacked on pinStack.
const (
	deniedFile = "escrow/denied"
	deniedDir  = "escrow/denied.d"
	pinsDir    = "escrow/pins"
	pinStack   = pinsDir + "/stack"
	queuesDir  = "escrow/queues"
)

// Read-only keeps root from changing the host's node; the device itself stays writable.
const deviceAttributes = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC

// systemMounts is the sandbox's own /dev, /proc and /run, before they are attached.
type systemMounts struct {
	mounts   []pendingMount
	replaced map[string]string // host files, and the names below /run that replace them
}

func (sys *systemMounts) add(path string, source int, err error) error {
	sys.mounts = append(sys.mounts, pendingMount{plan.Mount{Path: path}, source})
	return err
}

// tmpfsBuilder is a new tmpfs that is being filled. It keeps the first error.
type tmpfsBuilder struct {
	mount int
	path  string
	err   error
}

func newTmpfsBuilder(path string) *tmpfsBuilder {
	mount, err := newMount("tmpfs", noSuidNoDev, "mode=755")
	return &tmpfsBuilder{mount, path, err}
}

func (b *tmpfsBuilder) check(name string, err error) {
	if b.err == nil && !errors.Is(err, unix.EEXIST) {
		b.err = mountError("create", filepath.Join(b.path, name), err)
	}
}

func (b *tmpfsBuilder) dir(name string, mode uint32) {
	if parent := filepath.Dir(name); parent != "." {
		b.dir(parent, 0o755)
	}
	b.check(name, unix.Mkdirat(b.mount, name, mode))
}

func (b *tmpfsBuilder) file(name string, mode uint32, data []byte) {
	if parent := filepath.Dir(name); parent != "." {
		b.dir(parent, 0o755)
	}
	fd, err := unix.Openat(b.mount, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err == nil {
		if len(data) > 0 {
			_, err = unix.Write(fd, data)
		}
		_ = unix.Close(fd)
	}
	b.check(name, err)
}

func (b *tmpfsBuilder) link(existing, name string) {
	b.dir(filepath.Dir(name), 0o755)
	b.check(name, unix.Linkat(b.mount, existing, b.mount, name, 0))
}

func (b *tmpfsBuilder) symlink(name, target string) {
	b.check(name, unix.Symlinkat(target, b.mount, name))
}

// makeMountPoints creates a mount point for each of the plan's mounts that lies in this tmpfs.
func (b *tmpfsBuilder) makeMountPoints(mounts []plan.Mount) {
	for _, mount := range mounts {
		name, inside := strings.CutPrefix(mount.Path, b.path+"/")
		switch {
		case !inside || mount.Kind.Covers():
		case mount.Dir:
			b.dir(name, 0o755)
		default:
			b.file(name, 0o644, nil)
		}
	}
}

func (s *Sandbox) prepareSystemMounts(contents Contents) (sys systemMounts, err error) {
	unix.Umask(0) // this thread's alone
	s.proc, err = newMount("proc", noSuidNoDev|unix.MOUNT_ATTR_NOEXEC)
	if err = errors.Join(sys.add("/proc", s.proc, err), s.addDev(&sys)); err != nil {
		return sys, err
	}
	s.builtinGrants = append(s.builtinGrants,
		plan.Grant{Path: "/proc", Access: plan.Read | plan.Modify}, // a debugger writes to /proc/PID/mem
		plan.Grant{Path: "/dev", Access: plan.Read | plan.Modify | plan.Control},
		plan.Grant{Path: "/dev/shm", Access: plan.Create | plan.Connect},
		plan.Grant{Path: sandbox.RunDir, Access: plan.Read | plan.Execute | plan.Connect},
	)
	return sys, s.addRun(&sys, contents)
}

func (s *Sandbox) addDev(sys *systemMounts) error {
	dev := newTmpfsBuilder("/dev")
	err := sys.add("/dev", dev.mount, dev.err)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		dev.file(name, 0o644, nil)
		node, cloneErr := clone(unix.AT_FDCWD, "/dev/"+name, deviceAttributes)
		err = errors.Join(err, sys.add("/dev/"+name, node, mountError("clone", "/dev/"+name, cloneErr)))
	}
	dev.dir("pts", 0o755)
	dev.dir("shm", 0o1777)
	dev.symlink("ptmx", "pts/ptmx")
	dev.symlink("fd", "/proc/self/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		dev.symlink(name, "/proc/self/fd/"+strconv.Itoa(fd))
	}
	dev.makeMountPoints(s.plan.Mounts)
	terminals, ptsErr := newMount("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620")
	return errors.Join(err, dev.err, sys.add("/dev/pts", terminals, ptsErr))
}

// addRun hides the host's /run, where its daemons listen.
func (s *Sandbox) addRun(sys *systemMounts, contents Contents) error {
	run := newTmpfsBuilder("/run")
	s.run = run.mount
	err := sys.add("/run", run.mount, run.err)
	run.file(deniedFile, 0, nil)
	run.dir(deniedDir, 0)
	run.dir(pinsDir, 0)
	run.dir(pinStack, 0)
	run.makeMountPoints(s.plan.Mounts)
	// Landlock refuses mq_open unless a rule names the queues' directory, and for that it must be mounted. A kernel may have none.
	if queues, missing := newMount("mqueue", noSuidNoDev|unix.MOUNT_ATTR_NOEXEC); missing == nil {
		run.dir(queuesDir, 0o755)
		err = errors.Join(err, sys.add("/run/"+queuesDir, queues, nil))
		s.builtinGrants = append(s.builtinGrants, plan.Grant{Path: "/run/" + queuesDir, Access: plan.Read | plan.Modify})
	}
	sys.replaced = map[string]string{}
	// The bundle of authorities is large, and comes under several paths.
	var largest []byte
	var largestName string
	for path, data := range contents.Files() {
		// /etc/resolv.conf is often a link into /run, and then needs no mount unless the host's file is shared.
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		name, inRun := strings.CutPrefix(path, "/run/")
		if !inRun || s.plan.ShowsInRun(path) {
			name = "escrow/files" + path
			sys.replaced[path] = name
		}
		if len(data) > len(largest) {
			largest, largestName = data, name
		} else if len(data) > 0 && bytes.Equal(data, largest) {
			run.link(largestName, name)
			continue
		}
		run.file(name, 0o644, data)
	}
	run.file(strings.TrimPrefix(sandbox.Executable, "/run/"), 0o755, nil)
	self, selfErr := os.Executable()
	if selfErr == nil {
		var program int
		program, selfErr = clone(unix.AT_FDCWD, self, readOnly)
		selfErr = sys.add(sandbox.Executable, program, mountError("clone", self, selfErr))
	}
	if name, ok := strings.CutPrefix(filepath.Clean(contents.RuntimeDir), "/run/"); ok && !tree.Within(contents.RuntimeDir, sandbox.RunDir) {
		run.dir(name, 0o700)
		runtimeDir := newTmpfsBuilder("/run/" + name)
		runtimeDir.check("", unix.Fchmodat(runtimeDir.mount, ".", 0o700, 0))
		runtimeDir.makeMountPoints(s.plan.Mounts)
		err = errors.Join(err, sys.add(runtimeDir.path, runtimeDir.mount, runtimeDir.err))
		s.builtinGrants = append(s.builtinGrants, plan.Grant{Path: runtimeDir.path, Access: plan.Read | plan.Modify | plan.Create | plan.Connect})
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

// Publish makes or replaces a file in sandbox.RunDir.
func (s *Sandbox) Publish(path string, data []byte) error {
	return s.inMountNamespace(func() error {
		name := strings.TrimPrefix(path, "/run/")
		run := tmpfsBuilder{s.run, "/run", s.setRunWritable(true)}
		run.file(name+".new", 0o644, data)
		if run.err == nil {
			run.check(name, unix.Renameat(s.run, name+".new", s.run, name))
		}
		if run.err != nil {
			_ = unix.Unlinkat(s.run, name+".new", 0) // or the next attempt would rename this partial file into place
		}
		return errors.Join(run.err, s.setRunWritable(false))
	})
}

// MakeOwnDir makes an empty directory below sandbox.RunDir, and gives fill a path by which to write there.
func (s *Sandbox) MakeOwnDir(path string, fill func(dir string) error) error {
	if err := s.inMountNamespace(func() error { return s.setRunWritable(true) }); err != nil {
		return err
	}
	dir := tree.ShortPath(s.run, strings.TrimPrefix(path, "/run/"))
	err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700))
	if err == nil {
		err = fill(dir)
	}
	return errors.Join(err, s.inMountNamespace(func() error { return s.setRunWritable(false) }))
}

// MakeLinks makes or replaces links below /run. None may lie in a mount of the plan.
func (s *Sandbox) MakeLinks(links []surroundings.Link) error {
	return s.inMountNamespace(func() error {
		files, err := tree.Open("/")
		if err != nil {
			return err
		}
		defer files.Close()
		err = s.setRunWritable(true)
		for _, link := range links {
			err = errors.Join(err, sandbox.MakeLink(files, link.Path, link.Target))
		}
		return errors.Join(err, s.setRunWritable(false))
	})
}

func (s *Sandbox) attachSystem(sys systemMounts) error {
	for _, p := range sys.mounts {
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
		if err := s.attachOrCover(pendingMount{plan.Mount{Path: path}, source}); err != nil {
			return err
		}
	}
	return nil
}
