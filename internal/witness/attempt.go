package witness

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
)

// task tells the worker what to try. Paths are bytes, because JSON would replace invalid UTF-8 in a string.
type task struct {
	Action Action
	Path   []byte // or an address
	TCP    bool
	// Proxied sends a name to the sandbox's proxy, where the sandbox cannot look it up.
	Proxied bool
	// RealPath is tried too if Path is in a copy, since the sandbox must enforce the policy at both.
	RealPath []byte
	// ReadAll has an OpenRead read the file too.
	ReadAll bool `json:",omitempty"`

	// Subject is the file or directory that a write changes, resolved. It is the
	// sandbox's own if it is in a Copy, on another device than HostDevice, or in a stage that the keeper serves.
	Subject    []byte
	HostDevice uint64
	Copy       bool
	// RehearseOnly forbids changing even the sandbox's own files, because the change would be passed on to the host.
	RehearseOnly bool `json:"Spare"`

	// Check is put to sandbox_check before the attempt, on a Mac. A task with a Profile only applies the profile.
	Check   *Check `json:",omitempty"`
	Profile string `json:",omitempty"`
}

// result is the outcome of a task. The zero result is a success that changed nothing.
type result struct {
	Errno   syscall.Errno `json:",omitempty"`
	Failure string        `json:",omitempty"` // if it has no errno
	Skipped string        `json:",omitempty"` // why nothing was tried

	OnHost    bool `json:",omitempty"` // a write's subject is the host's own
	Rehearsed bool `json:",omitempty"`
	Changed   bool `json:",omitempty"`

	Contents digest `json:",omitzero"` // for a task with ReadAll

	Check *Check `json:",omitempty"`

	AtRealPath *result `json:",omitempty"`
}

func (r result) succeeded() bool { return r.Errno == 0 && r.Failure == "" && r.Skipped == "" }

// skipError is the reason for not making an attempt.
type skipError string

func (s skipError) Error() string { return string(s) }

func resultOf(err error) (r result) {
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	reason, isSkip := errors.AsType[skipError](err)
	switch {
	case err == nil, errors.As(err, &r.Errno):
	case isSkip:
		r.Skipped = string(reason)
	case isLookup && lookup.IsNotFound:
		r.Failure = noSuchHost
	default:
		r.Failure = err.Error()
	}
	return r
}

func (t task) tryBothPaths() result {
	r := t.try()
	if t.RealPath != nil {
		r.AtRealPath = new(task{Action: t.Action, Path: t.RealPath, ReadAll: t.ReadAll}.try())
	}
	return r
}

// try makes the attempt. It does not rely on the sandbox to protect the host: it changes
// only a file that it has seen to be the sandbox's own, and rehearses any other write.
func (t task) try() result {
	path := string(t.Path)
	if t.ReadAll {
		return readDigest(path)
	}
	if !t.Action.writes() {
		return resultOf(t.tryNonWrite(path))
	}
	private := t.isPrivate(subjectOf(t.Action, path))
	forReal := private && !t.RehearseOnly
	var err error
	switch {
	case t.Action == OpenWrite:
		err = openAndClose(path, unix.O_WRONLY)
	case t.Action == Chmod:
		err = chmodToSame(path, forReal)
	case t.Action == Create && forReal:
		err = openAndClose(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	case t.Action == Create:
		err = rehearseCreate(path)
	case forReal:
		err = unix.Unlink(path)
	default:
		err = rehearseUnlink(path)
	}
	r := resultOf(err)
	r.OnHost = !private
	if err == nil && t.Action.changesName() {
		r.Changed, r.Rehearsed = forReal, !forReal
	}
	return r
}

func (t task) tryNonWrite(path string) error {
	switch t.Action {
	case Access:
		return syscall.Access(path, unix.R_OK)
	case List:
		return list(path)
	case Spawn:
		return spawn(path)
	case Connect:
		return t.connect(path)
	default:
		return openAndClose(path, unix.O_RDONLY)
	}
}

// isPrivate reports whether subject is the sandbox's own, so that changing it leaves the host alone.
func (t task) isPrivate(subject string) bool {
	device, err := deviceOf(subject)
	return err == nil && policy.Resolve(subject) == string(t.Subject) && (t.Copy || device != t.HostDevice || isServedStage(subject))
}

// subjectOf is what a write to path changes.
func subjectOf(action Action, path string) string {
	if action.changesName() {
		return dirOf(path)
	}
	return path
}

// dirOf leaves any .. in place, since a symlink may precede it.
func dirOf(path string) string {
	return path[:max(strings.LastIndexByte(strings.TrimRight(path, "/"), '/'), 1)]
}

func deviceOf(path string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return uint64(stat.Dev), err //nolint:unconvert // its type differs between platforms
}

func openAndClose(path string, flags int) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err
}

func list(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := dir.Readdirnames(1); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func chmodToSame(path string, forReal bool) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if !forReal && !onReadOnlyMount(path) {
		return skipError("a chmod cannot be rehearsed, and this one would reach the host")
	}
	return unix.Chmod(path, uint32(stat.Mode&0o7777)) //nolint:unconvert // its type differs between platforms
}

// canTrace reports whether ptrace is allowed here. Without this check, a refused ptrace would look like a refused exec.
var canTrace = sync.OnceValue(func() bool {
	return tracedChild() != nil && errors.Is(startStopped(""), unix.ENOENT)
})

func spawn(path string) error {
	if !canTrace() {
		return skipError("ptrace is refused here, so the program could not be kept from running")
	}
	return startStopped(path)
}

// startStopped has the kernel load a program, and kills it before its first instruction.
func startStopped(path string) error {
	runtime.LockOSThread() // a tracer is a thread
	defer runtime.UnlockOSThread()
	pid, err := syscall.ForkExec(path, []string{path}, &syscall.ProcAttr{Sys: tracedChild()})
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		return skipError("the stopped program could not be killed: " + err.Error())
	}
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(pid, &status, 0, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || !status.Stopped() {
			return nil
		}
	}
}
