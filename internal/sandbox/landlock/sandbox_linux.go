package landlock

import (
	"errors"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// Config is what New needs. Its paths hold no links.
type Config struct {
	Plan *plan.Plan
	// Copy holds the host's paths as the sandbox may change them.
	Copy string
	// Own is the directory of escrow's files, in place of sandbox.RunDir.
	// Runtime is a directory below it that the sandbox may write.
	Own, Runtime string
	Executable   string

	Network Network
	// Ports returns the TCP ports to allow if there is no supervisor. With no ports, TCP is refused.
	Ports func() []uint16
}

// Network checks and relays the connections that leave the sandbox.
type Network interface {
	Addr() netip.AddrPort
	Introduce(port uint16, pid int, process string)
	Admit(pid int, process string, to netip.AddrPort) (netip.AddrPort, error)
}

// Sandbox starts any number of commands, each with its own Landlock ruleset and seccomp filter.
type Sandbox struct {
	Config
	sandbox.Starter
	procFS  sandbox.ProcFS
	sockets socketTable
}

// New prepares the calling process to be a sandbox's keeper.
func New(config Config) (s *Sandbox, err error) {
	if config.Plan.LandlockABI == 0 {
		return nil, errors.New("the kernel has no Landlock")
	}
	// The thread that starts a command is in the command's Landlock domain, so without this the command could trace it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	s = &Sandbox{Config: config}
	s.SwallowSignals()
	if s.procFS.Root, err = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		s.procFS.Proc, err = unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	return s, errors.Join(os.NewSyscallError("open /proc", err), sandbox.AdoptOrphans())
}

// Start starts a command and returns its process id.
func (s *Sandbox) Start(command sandbox.Command) (pid int, err error) {
	err = s.Starting(command, func() error {
		// A container may forbid a thread to have a directory and a umask of its own.
		defer unix.Chdir("/") //nolint:errcheck // nothing here uses a relative path
		return host.OnSpareThread(func() (err error) {
			if command.Umask&0o700 != 0 {
				_ = unix.Unshare(unix.CLONE_FS)
			}
			if err = s.confineThread(&command); err == nil {
				pid, err = sandbox.Execute(command, s.Executable)
			}
			return err
		})
	})
	return pid, err
}

func (s *Sandbox) confineThread(command *sandbox.Command) error {
	abi := s.Plan.LandlockABI
	rules, err := sandbox.NewRuleset(abi, true)
	if err != nil {
		return err
	}
	defer rules.Close()
	guard := seccomp.Guard{
		Supervised: !s.Plan.Unsupervised, Truncation: abi < plan.TruncateABI, Signals: abi < plan.ScopesABI,
		TCP: true, UDP: s.Plan.UDP, UnixStreams: !s.Plan.Unsupervised || abi >= plan.SocketsABI, UnixDatagrams: abi >= plan.SocketsABI,
	}
	if s.Plan.Unsupervised {
		ports := s.Ports()
		guard.TCP = len(ports) > 0 && abi >= plan.PortsABI
		command.Traps = 0
		for i := 0; guard.TCP && i < len(ports); i++ {
			err = errors.Join(err, rules.AllowPort(ports[i]))
		}
	}
	if err := errors.Join(err, s.grant(rules), rules.AllowStreams(command.Files)); err != nil {
		return err
	}
	if err := sandbox.Confine(rules, command.LogDenials); err != nil {
		return err
	}
	listener, err := seccomp.InstallGuarded(command.Traps, guard, s.supervise)
	if listener != nil {
		// With a copy of its own listener, a command whose keeper died would wait in the trapped exec for ever.
		command.CloseBelow = listener.Descriptor() + 1
		go command.Serve(listener)
	}
	return err
}

// OpenTerminal returns the master of a new pseudo-terminal.
func (*Sandbox) OpenTerminal() (*os.File, error) { return sandbox.OpenTerminal() }

// Process describes the process that a thread belongs to, or returns the zero Process if the thread is gone.
func (s *Sandbox) Process(thread int) sandbox.Process {
	p := s.procFS.Process(thread)
	if p.Parent == os.Getpid() {
		p.Parent = 1
	}
	return p
}

// Started returns a time at or just before a process's start, or 0 if it is gone.
func (s *Sandbox) Started(pid int) int64 { return s.procFS.Started(pid) }

// Resolve follows a path argument as the thread that passed it would, and names the place as the host does. No
// security decision may depend on the result.
func (s *Sandbox) Resolve(thread int, arg seccomp.Path) (sandbox.Place, bool) {
	place, ok := s.procFS.Resolve(thread, arg)
	switch {
	case place.Path == s.Executable:
		place.Path = sandbox.Executable
	case tree.Within(place.Path, s.Own):
		place.Path = sandbox.RunDir + place.Path[len(s.Own):]
	case tree.Within(place.Path, s.Copy):
		place.Path = "/" + strings.TrimPrefix(place.Path[len(s.Copy):], "/")
	}
	return place, ok
}

// OpenFile opens a regular file as the sandbox has it.
func (s *Sandbox) OpenFile(path string) (file *os.File, err error) {
	for _, root := range []string{s.Copy, "/"} {
		var files *tree.Tree
		if files, err = tree.Open(root); err != nil {
			return nil, err
		}
		file, _, err = files.OpenFile(path)
		files.Close()
		if !tree.Missing(err) {
			break
		}
	}
	return file, err
}
