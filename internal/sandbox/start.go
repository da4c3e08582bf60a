package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/wire"
)

// Command is a program to start in the sandbox, as the leader of a new session (see setsid(2)).
type Command struct {
	Argv, Env []string
	Dir       string
	Umask     int
	Ignored   []syscall.Signal // the signals that it inherits as ignored
	Files     []*os.File       // its descriptors, from 0
	// The child closes its descriptors from len(Files) to CloseBelow-1 before the
	// exec. Close-on-exec is too late for them, because a trapped exec may block.
	CloseBelow int
	// Monitor, if set, is the name under which escrow starts itself to run the program.
	Monitor string

	// LogDenials asks the kernel to audit what it refuses the command.
	LogDenials bool

	// Launch, unless nil, says how to start the program, in a sandbox whose files the calling thread cannot look up itself.
	Launch *Launch

	Trapping
}

// A Launch is the real file that has to be executed for a program, and the arguments that it gets.
type Launch struct {
	Program string // as the search of PATH found it
	Real    string
	Argv    []string
}

// ExecError reports that the sandbox was set up but the program did not start.
type ExecError struct {
	Name string
	Err  error
}

func (e *ExecError) Error() string {
	if e.NotFound() {
		return e.Name + ": command not found"
	}
	return fmt.Sprintf("cannot execute %s: %v", e.Name, e.Err)
}

// NotFound tells a missing program from one that cannot be executed.
func (e *ExecError) NotFound() bool { return errors.Is(e.Err, unix.ENOENT) }

// Environment is the variable to add to a keeper's environment. With the garbage collector off, the first
// command starts sooner; StartCollecting turns the collector on.
const Environment = "GOGC=off"

// Starter starts commands one at a time.
type Starter struct {
	starting   sync.Mutex
	collecting bool
	ballast    []byte // never touched; it raises the heap goal, so that most starts need no collection first
	swallowed  chan os.Signal
}

// Starting calls start, which is to start command. The process must have
// GOMAXPROCS of two or more: Go holds one P until a trapped exec is answered.
func (s *Starter) Starting(command Command, start func() error) error {
	s.starting.Lock()
	defer s.starting.Unlock()
	// A collection would wait for that P, and stop the goroutine that answers.
	if s.collecting {
		defer debug.SetGCPercent(stopCollecting())
	}
	for _, ignored := range command.Ignored {
		signal.Ignore(ignored)
		defer signal.Notify(s.swallowed, ignored)
	}
	return start()
}

// stopCollecting returns the collector's old setting, once no collection is running or about to.
func stopCollecting() (percent int) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	percent = debug.SetGCPercent(-1)
	runtime.ReadMemStats(&after)
	// At this setting the runtime starts a collection at 90% of the heap goal or more, or after two minutes without one.
	justRan := after.NumGC != before.NumGC
	nearGoal := after.HeapAlloc > before.NextGC*78/100
	if justRan || nearGoal || time.Since(time.Unix(0, int64(after.LastGC))) > time.Minute {
		runtime.GC() // a collection that was just about to start is over after this
	}
	return percent
}

// StartCollecting turns the garbage collector on.
func (s *Starter) StartCollecting() {
	s.starting.Lock()
	defer s.starting.Unlock()
	s.collecting = true
	s.ballast = make([]byte, 8<<20)
	debug.SetGCPercent(50)
}

// SwallowSignals catches and drops the signals that would end the keeper. Call it before the first command,
// which may signal its keeper. It does not ignore the signals, because commands would inherit that.
func (s *Starter) SwallowSignals() {
	s.swallowed = make(chan os.Signal, 1)
	signal.Notify(s.swallowed, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT,
		unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGTRAP, unix.SIGSYS, unix.SIGFPE, platformFaultSignal)
}

// CannotEnter explains a failure to change to a command's directory.
func CannotEnter(dir string, err error) error {
	return fmt.Errorf("the sandbox cannot enter the current directory %s: %w", dir, err)
}

// launchHere changes the calling thread's working directory, and finds the program as that thread sees it.
func launchHere(command Command) (*Launch, error) {
	if err := unix.Chdir(command.Dir); err != nil {
		return nil, CannotEnter(command.Dir, err)
	}
	program, err := lookPath(command.Argv[0], command.Env)
	if err != nil {
		return nil, &ExecError{command.Argv[0], err}
	}
	return &Launch{program, program, command.Argv}, nil
}

// Execute starts command from the calling thread. escrow is the path of the program to run if the command has a Monitor.
func Execute(command Command, escrow string) (pid int, err error) {
	launch := command.Launch
	if launch == nil {
		if launch, err = launchHere(command); err != nil {
			return 0, err
		}
	}
	attributes := &syscall.ProcAttr{Env: command.Env, Sys: &syscall.SysProcAttr{Setsid: true}}
	for _, file := range command.Files {
		attributes.Files = append(attributes.Files, uintptr(wire.Descriptor(file)))
	}
	for len(attributes.Files) < command.CloseBelow {
		attributes.Files = append(attributes.Files, ^uintptr(0))
	}
	// The thread may share its umask with the threads that write escrow's own files,
	// so the command's umask is set for as short a time as possible.
	defer unix.Umask(unix.Umask(command.Umask))
	if command.Monitor != "" {
		pid, err = syscall.ForkExec(escrow, append([]string{command.Monitor, launch.Program}, command.Argv...), attributes)
	} else if pid, err = syscall.ForkExec(launch.Real, launch.Argv, attributes); errors.Is(err, unix.ENOEXEC) {
		// As execvp does, give a file with no #! line to the shell.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", launch.Program}, command.Argv[1:]...), attributes)
	}
	if err != nil {
		return 0, &ExecError{command.Argv[0], err}
	}
	return pid, nil
}

// lookPath searches the command's PATH as the calling thread sees it.
func lookPath(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, unix.Access(name, unix.X_OK)
	}
	return LookPath(name, env, func(path string) (isDir bool, err error) {
		stat, err := os.Stat(path)
		if err != nil {
			return false, unix.ENOENT
		}
		return stat.IsDir(), unix.Access(path, unix.X_OK)
	})
}

// LookPath searches a command's PATH for a name without a slash. examine fails with ENOENT where there is nothing, and otherwise as access(2) does for X_OK.
func LookPath(name string, env []string, examine func(path string) (isDir bool, err error)) (string, error) {
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
		}
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		candidate := dir + string(filepath.Separator) + name
		switch isDir, err := examine(candidate); {
		case isDir || errors.Is(err, unix.ENOENT):
		case err == nil:
			return candidate, nil
		default:
			failure = unix.EACCES
		}
	}
	return "", failure
}
