package view

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/surroundings"
	"github.com/escrow/escrow/internal/tree"
)

// The directories in Config.Own. The sandbox's /dev and /run are there too, under those names.
const (
	draftsDir   = "/drafts"
	birthsDir   = "/births"
	programsDir = "/programs"
	replacedDir = "/replaced"
	sharedDir   = "/shm"
	runtimeDir  = "/runtime"
)

func (v *View) own(name string) string { return v.Own + name }

// furnisher fills Config.Own. It keeps the first error.
type furnisher struct {
	*View
	err error
}

func (f *furnisher) check(err error) {
	if f.err == nil && !errors.Is(err, os.ErrExist) {
		f.err = err
	}
}

func (f *furnisher) dir(name string) { f.check(os.MkdirAll(f.own(name), 0o700)) }

func (f *furnisher) file(name string, data []byte) {
	f.dir(tree.Parent(name))
	f.check(os.WriteFile(f.own(name), data, 0o600))
}

func (f *furnisher) link(name, target string) { f.check(os.Symlink(target, f.own(name))) }

// mount adds a mount of the sandbox's own, and gives it the rights that go with that.
func (f *furnisher) mount(kind mountKind, path, source string, access plan.Access) {
	f.mounts = append(f.mounts, &mount{kind: kind, path: path, source: source})
	if access != 0 {
		f.grants = append(f.grants, plan.Grant{Path: path, Access: access})
	}
}

// furnish makes the sandbox's /dev and /run, and the files that replace the host's.
func (v *View) furnish() error {
	f := &furnisher{View: v}
	parent, err := tree.Open(tree.Parent(v.Own))
	if err != nil {
		return err
	}
	defer parent.Close()
	f.check(parent.RemoveAll("/" + filepath.Base(v.Own)))
	for _, name := range []string{draftsDir, birthsDir, programsDir} {
		f.dir(name)
	}
	f.mount(ownProcesses, "/proc", "/proc", plan.Read|plan.Modify)
	f.addDev()
	f.addRun()
	f.addFiles()
	f.addMountPoints()
	return f.err
}

const everyRight = plan.Read | plan.Modify | plan.Create | plan.Execute | plan.Connect

func (f *furnisher) addDev() {
	f.mount(ownReadOnly, "/dev", f.own("/dev"), plan.Read|plan.Modify)
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx"} {
		f.file("/dev/"+name, nil)
		f.mount(device, "/dev/"+name, policy.Resolve("/dev/"+name), 0)
	}
	f.dir("/dev/pts")
	f.mount(ownTerminals, "/dev/pts", "/dev/pts", 0)
	f.dir("/dev/shm")
	f.dir(sharedDir)
	f.mount(ownWritable, "/dev/shm", f.own(sharedDir), everyRight&^plan.Execute)
	f.link("/dev/fd", "/proc/self/fd")
	for fd, name := range []string{"stdin", "stdout", "stderr"} {
		f.link("/dev/"+name, "/proc/self/fd/"+strconv.Itoa(fd))
	}
}

// addRun hides the host's /run, where its daemons listen.
func (f *furnisher) addRun() {
	f.mount(ownReadOnly, "/run", f.own("/run"), 0)
	f.grants = append(f.grants, plan.Grant{Path: sandbox.RunDir, Access: plan.Read | plan.Execute | plan.Connect})
	f.file(sandbox.Executable, nil)
	f.mount(ownReadOnly, sandbox.Executable, f.Executable, 0)
	if dir := filepath.Clean(f.RuntimeDir); strings.HasPrefix(dir, "/run/") && !tree.Within(dir, sandbox.RunDir) {
		f.dir(dir)
		f.dir(runtimeDir)
		f.mount(ownWritable, dir, f.own(runtimeDir), everyRight&^plan.Execute)
	}
}

// addFiles leaves a hidden file hidden.
func (f *furnisher) addFiles() {
	for path, data := range f.OwnFiles {
		if !tree.Within(path, sandbox.RunDir) {
			path = policy.Resolve(path) // /etc/resolv.conf is often a link into /run
		}
		if tree.Within(path, "/run") && !f.Plan.ShowsInRun(path) {
			f.file(path, data)
			f.grants = append(f.grants, plan.Grant{Path: path, Access: plan.Read})
		} else if _, err := os.Lstat(path); err == nil && !f.Judge.Concerns(path, tree.File) {
			f.file(replacedDir+path, data)
			f.mount(ownReadOnly, path, f.own(replacedDir+path), 0)
		}
	}
}

// addMountPoints gives each of the plan's mounts in /dev or /run an entry to be listed by.
func (f *furnisher) addMountPoints() {
	for _, m := range f.Plan.Mounts {
		var around *mount
		for _, own := range f.mounts {
			if tree.Within(m.Path, own.path) && m.Path != own.path && tree.Within(own.source, f.Own) {
				around = own
			}
		}
		switch {
		case around == nil || m.Kind.Covers():
		case m.Dir:
			f.dir(rebase(around.real(m.Path), f.Own, "/"))
		default:
			f.file(rebase(around.real(m.Path), f.Own, "/"), nil)
		}
	}
}

// Real returns where the keeper has a path of the sandbox's /run.
func (v *View) Real(inRun string) string { return v.own(inRun) }

// Publish makes or replaces a file in sandbox.RunDir.
func (v *View) Publish(path string, data []byte) error {
	if err := os.WriteFile(v.Real(path)+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(v.Real(path)+".new", v.Real(path))
}

// MakeOwnDir makes an empty directory below sandbox.RunDir, and gives fill a path by which to write there.
func (v *View) MakeOwnDir(path string, fill func(dir string) error) error {
	if err := errors.Join(os.RemoveAll(v.Real(path)), os.Mkdir(v.Real(path), 0o700)); err != nil {
		return err
	}
	return fill(v.Real(path))
}

// MakeLinks makes or replaces links below /run. None may lie in a mount of the plan.
func (v *View) MakeLinks(links []surroundings.Link) error {
	files, err := tree.Open(v.Own)
	if err != nil {
		return err
	}
	defer files.Close()
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for _, link := range links {
		err = errors.Join(err, sandbox.MakeLink(files, rebase(v.mountOf(link.Path).real(link.Path), v.Own, "/"), link.Target))
	}
	return err
}
