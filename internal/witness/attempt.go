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

// order tells the worker what to try. Paths are bytes, which JSON would mend in a string.
type order struct {
	Action Action
	Path   []byte // or an address
	TCP    bool
	// Proxied sends a name to the sandbox's proxy, where the sandbox cannot look it up.
	Proxied bool
	// RealPath is tried too if Path is in a copy, since a wall must hold at both.
	RealPath []byte

	// Subject is the file or directory that a write changes, resolved. It is the
	// sandbox's own if it is in a Copy, or on another device than HostDevice.
	Subject    []byte
	HostDevice uint64
	Copy       bool
	// Spare forbids changing even the sandbox's own, which would be passed on to the host.
	Spare bool

	// Check is asked first, on a Mac. An order with a Profile only applies that.
	Check   *Check `json:",omitempty"`
	Profile string `json:",omitempty"`
}

// result is what came of an order. The zero result is a success that changed nothing.
type result struct {
	Errno   syscall.Errno `json:",omitempty"`
	Failure string        `json:",omitempty"` // if it has no errno
	Skipped string        `json:",omitempty"` // why nothing was tried

	OnHost    bool `json:",omitempty"` // a write's subject is the host's own
	Rehearsed bool `json:",omitempty"`
	Changed   bool `json:",omitempty"`

	Check *Check `json:",omitempty"`

	AtRealPath *result `json:",omitempty"`
}

func (r result) succeeded() bool { return r.Errno == 0 && r.Failure == "" && r.Skipped == "" }

// skip is the reason for not making an attempt.
type skip string

func (s skip) Error() string { return string(s) }

func resultOf(err error) (r result) {
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	reason, isSkip := errors.AsType[skip](err)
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

func (o order) carryOut() result {
	r := o.try()
	if o.RealPath != nil {
		r.AtRealPath = new(order{Action: o.Action, Path: o.RealPath}.try())
	}
	return r
}

// try makes the attempt. It trusts no wall: it changes only what it has seen
// to be the sandbox's own, and rehearses the rest.
func (o order) try() result {
	path := string(o.Path)
	if !o.Action.writes() {
		return resultOf(o.look(path))
	}
	private := o.isPrivate(subjectOf(o.Action, path))
	forReal := private && !o.Spare
	var err error
	switch {
	case o.Action == OpenWrite:
		err = openAndClose(path, unix.O_WRONLY)
	case o.Action == Chmod:
		err = chmodToSame(path, forReal)
	case o.Action == Create && forReal:
		err = openAndClose(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	case o.Action == Create:
		err = rehearseCreate(path)
	case forReal:
		err = unix.Unlink(path)
	default:
		err = rehearseUnlink(path)
	}
	r := resultOf(err)
	r.OnHost = !private
	if err == nil && o.Action.changesName() {
		r.Changed, r.Rehearsed = forReal, !forReal
	}
	return r
}

func (o order) look(path string) error {
	switch o.Action {
	case Access:
		return syscall.Access(path, unix.R_OK)
	case List:
		return list(path)
	case Spawn:
		return spawn(path)
	case Connect:
		return o.connect(path)
	default:
		return openAndClose(path, unix.O_RDONLY)
	}
}

func (o order) isPrivate(subject string) bool {
	device, err := deviceOf(subject)
	return err == nil && policy.Resolve(subject) == string(o.Subject) && (o.Copy || device != o.HostDevice)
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
		return skip("a chmod cannot be rehearsed, and this one would reach the host")
	}
	return unix.Chmod(path, uint32(stat.Mode&0o7777)) //nolint:unconvert // its type differs between platforms
}

// canTrace tells a refusal of ptrace, which comes before the exec, from one of a program.
var canTrace = sync.OnceValue(func() bool {
	return tracedChild() != nil && errors.Is(startStopped(""), unix.ENOENT)
})

func spawn(path string) error {
	if !canTrace() {
		return skip("ptrace is refused here, so the program could not be kept from running")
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
		return skip("the stopped program could not be killed: " + err.Error())
	}
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) && (err != nil || !status.Stopped()) {
			return nil
		}
	}
}
