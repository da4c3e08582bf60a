package namespaces

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/masklayer"
	"github.com/escrow/escrow/internal/tree"
)

// Sandbox is one set of namespaces, in which any number of commands can run.
type Sandbox struct {
	// View is the sandbox's file system, once it is built.
	View *tree.Tree

	network  func() (int, error) // waits for the network namespace, and returns its descriptor
	mountNS  int
	requests chan func() // to the thread that lives in the mount namespace

	plan          *plan.Plan
	root          int            // the sandbox's /
	proc          int            // its /proc mount
	run           int            // its /run mount
	overlays      map[string]int // the overlay mounts, by path
	masks         masks
	builtinGrants []plan.Grant // the grants that the sandbox needs beside the plan's

	sandbox.Starter
}

// New creates the namespaces. The caller is a PID 1 that was started as Launch says, and args are Launch's.
func New(args []string) (*Sandbox, error) {
	// This comes first: a process that is not dumpable cannot write its own ID maps.
	if err := mapOwnIDs(args); err != nil {
		return nil, fmt.Errorf("map the user into the namespace: %w", err)
	}
	// Without this, a command could trace the thread that started it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	sandbox.ClaimPIDNamespace()
	s := &Sandbox{overlays: map[string]int{}, requests: make(chan func())}
	s.masks = masks{layered: map[uint64]bool{}, mounted: map[string]bool{}}
	s.masks.server, s.masks.serverErr = masklayer.Open()
	s.network = sync.OnceValues(func() (fd int, err error) {
		err = host.OnSpareThread(func() error {
			fd, err = unshare(unix.CLONE_NEWNET, "net")
			return err
		})
		return fd, err
	})
	go s.network() //nolint:errcheck // it takes a while, and its first user gets the error
	go func() {
		runtime.LockOSThread()
		for request := range s.requests {
			request()
		}
	}()
	return s, s.inMountNamespace(func() (err error) {
		if s.mountNS, err = unshare(unix.CLONE_NEWNS, "mnt"); err != nil {
			return err
		}
		// A mount that the host made later would arrive writable.
		return mountError("make private", "/", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	})
}

func unshare(flag int, name string) (int, error) {
	if err := unix.Unshare(flag); err != nil {
		return -1, fmt.Errorf("create the %s namespace: %w", name, err)
	}
	fd, err := unix.Open("/proc/thread-self/ns/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open the "+name+" namespace", err)
}

// enterMountNamespace moves the calling thread into the sandbox's mount namespace.
func (s *Sandbox) enterMountNamespace() error {
	// Threads share their root and working directory, and setns refuses that.
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(s.mountNS, unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("enter the mount namespace: %w", err)
	}
	return nil
}

// inMountNamespace runs work on the thread that lives in the sandbox's mount namespace.
func (s *Sandbox) inMountNamespace(work func() error) error {
	done := make(chan error, 1)
	s.requests <- func() { done <- work() }
	return <-done
}

// InNetwork runs work on a thread in the sandbox's network namespace.
func (s *Sandbox) InNetwork(work func() error) error {
	network, err := s.network()
	if err != nil {
		return err
	}
	return host.OnSpareThread(func() error {
		if err := unix.Setns(network, unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return work()
	})
}

// OpenTerminal returns the master of a new pseudo-terminal in the sandbox's /dev/pts.
func (s *Sandbox) OpenTerminal() (*os.File, error) {
	fd, err := s.open("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return os.NewFile(uintptr(fd), "ptmx"), nil
}

// open opens a path of the sandbox. The sandbox may have put links on the way, so none is followed.
func (s *Sandbox) open(path string, flags uint64) (int, error) {
	return unix.Openat2(s.root, "."+path, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}
