package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/text"
)

// launcher starts or joins a session's sandbox for a command line.
type launcher struct {
	flags     *policy.Flags
	direct    bool
	gaps      []string
	isolation session.Isolation
	argv      []string
	// purpose, if set, makes the default session one of its own, beside the project's.
	purpose string
	// accept, if set, can refuse a policy before anything starts under it.
	accept func(*policy.Policy) error

	// These are set if it started the sandbox.
	findings *plan.Findings
	fidelity plan.Report
}

func newLauncher(cmd *cobra.Command) *launcher {
	l := &launcher{flags: addPolicyFlags(cmd)}
	cmd.Flags().BoolVar(&l.direct, "direct", false, "send the project's writes straight to the host, unstaged")
	cmd.Flags().StringArrayVar(&l.gaps, "accept-gap", nil, "run although this machine cannot enforce `CAPABILITY`")
	addIsolationFlag(cmd, &l.isolation.Wanted)
	return l
}

func addIsolationFlag(cmd *cobra.Command, wanted *string) {
	kinds := append([]string{session.Auto}, host.Isolations()...)
	cmd.Flags().StringVar(wanted, "isolation", session.Auto, "`KIND` of sandbox: "+strings.Join(kinds, ", "))
	_ = cmd.RegisterFlagCompletionFunc("isolation", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp))
}

func checkIsolation(wanted string) error {
	if wanted != session.Auto && !slices.Contains(host.Isolations(), wanted) {
		return hint.Wrap(fmt.Errorf("the %q isolation is not available", wanted), "use --isolation auto or %s", strings.Join(host.Isolations(), " or "))
	}
	return nil
}

func compileSpec(p *policy.Policy, isolation string, flags policy.Flags, launch keeper.Launch) (spec keeper.Spec, findings *plan.Findings, fidelity plan.Report, err error) {
	if findings, spec.Plan, fidelity, err = compilePlanFor(p, host.Probe().For(isolation)); err != nil {
		return spec, nil, fidelity, err
	}
	spec.Launch, spec.Label = launch, audit.Redact(text.ShellJoin(launch.Command...))
	if spec.Launch.Flags = []byte("{}"); !flags.IsZero() {
		spec.Launch.Flags, err = json.Marshal(flags)
	}
	spec.Policy = findings.Policy.Encode()
	return spec, findings, fidelity, err
}

func (l *launcher) prepare() (spec keeper.Spec, err error) {
	p, err := loadPolicy(l.flags, l.argv, l.direct)
	if err == nil && l.accept != nil {
		err = l.accept(p)
	}
	if err == nil {
		err = l.agentStart().MakeDirectory(p)
	}
	if err != nil {
		return spec, err
	}
	return l.compile(p)
}

func (l *launcher) compile(p *policy.Policy) (spec keeper.Spec, err error) {
	if spec, l.findings, l.fidelity, err = compileSpec(p, l.isolation.Kind, *l.flags, keeper.Launch{Command: l.argv, Direct: l.direct}); err != nil {
		return spec, err
	}
	return spec, l.fidelity.Check(l.gaps)
}

func (l *launcher) agent() string {
	if l.flags.Agent == "none" {
		return ""
	} else if l.flags.Agent != "" {
		return l.flags.Agent
	}
	return policy.AgentFor(l.argv)
}

// openStore opens the sessions for starting a sandbox in the isolation that was asked for.
func (l *launcher) openStore() (*session.Store, error) {
	if err := checkIsolation(l.isolation.Wanted); err != nil {
		return nil, err
	}
	if l.isolation.Wanted == host.Landlock && host.Probe().LandlockABI == 0 {
		return nil, hint.Wrap(errors.New("the landlock isolation needs Landlock, and the kernel has none"), "`escrow doctor` says how to turn it on")
	}
	store, err := openStore()
	if err == nil {
		l.isolation.Progress = showProgress("copying")
		store.Isolate(&l.isolation)
	}
	return store, err
}

// noticeIsolation says why a run has less than it could have.
func (r *runner) noticeIsolation() {
	if why := r.isolation.Why; why != nil {
		r.notice("%v, so this runs in the landlock isolation, in a copy (`escrow doctor` has the fix)", why)
	}
}

// noticeRootsLimit speaks up where root, which has no privileges inside, could write only with them.
func (r *runner) noticeRootsLimit() {
	if os.Geteuid() != 0 || r.isolation.Kind != host.Namespaces && !r.direct {
		return
	}
	var project unix.Stat_t
	if unix.Stat(r.findings.Policy.Root, &project) == nil && project.Uid != 0 && project.Mode&0o002 == 0 {
		r.notice("the project belongs to user %d, and root has no privileges inside: to change it, run escrow as that user", project.Uid)
	}
}

// enter makes the session live, or joins it.
func (l *launcher) enter(cmd *cobra.Command) (*session.Session, *session.Member, error) {
	defer eraseProgress()
	store, err := l.openStore()
	if err == nil {
		err = proveWallsOnce()
	}
	if err != nil {
		return nil, nil, err
	}
	root, err := projectRoot(l.flags.Root)
	if err != nil {
		return nil, nil, err
	}
	given := *l.flags
	s, err := l.find(store, sessionName(cmd), root)
	if err != nil {
		return nil, nil, err
	}
	// Two agents in one session would each see the other's half-finished work.
	member, err := s.Enter(sessionName(cmd) != "" || l.agent() == "" && l.purpose == "", l.prepare)
	for base, n := s.Name, 2; errors.Is(err, session.ErrLive); n++ {
		next, openErr := store.Named(base+"-"+strconv.Itoa(n), root)
		if openErr != nil {
			return nil, nil, openErr
		} else if next.Exists() {
			continue
		}
		if member, err = next.Enter(false, l.prepare); err == nil {
			notify("session %s is in use, so this is the new session %s", base, next.Name)
			s = next
		}
	}
	if err == nil && member.Joined {
		if err = l.checkJoin(s, member, given); err != nil {
			member.Close()
		}
	}
	return s, member, err
}

func (l *launcher) find(store *session.Store, name, root string) (*session.Session, error) {
	if name == "" && l.purpose != "" {
		return store.Beside(root, l.purpose)
	} else if name == "" {
		return store.Default(root)
	}
	s, err := store.Named(name, root)
	switch {
	case err != nil || s.Root == root:
	case l.flags.Root != "":
		err = hint.Wrap(fmt.Errorf("session %s belongs to %s", name, s.Root), "leave out --root, or choose another name")
	case policy.Escapes(root, s.Root, os.Getenv("HOME")):
		// The command would work here, and none of this project's denies would hold.
		err = hint.Wrap(fmt.Errorf("session %s belongs to %s, and this is another project", name, s.Root), "choose another name, or change to that directory")
	default:
		l.flags.Root = s.Root
	}
	return s, err
}

// checkJoin refuses flags that would seem to apply to a live session and would not.
func (l *launcher) checkJoin(s *session.Session, member *session.Member, given policy.Flags) error {
	if wanted := l.isolation.Wanted; wanted != session.Auto && wanted != member.Isolation {
		return hint.Wrap(fmt.Errorf("session %s is running in the %s isolation", s.Name, member.Isolation), "start a session of its own with -s NAME")
	}
	if given.Root = ""; given.IsZero() && (!l.direct || member.Launch.Direct) {
		return nil
	}
	var running policy.Flags
	if err := json.Unmarshal(member.Launch.Flags, &running); err != nil {
		return err
	}
	if running.Root = ""; given.Equal(running) && (!l.direct || member.Launch.Direct) {
		return nil
	}
	return hint.Wrap(fmt.Errorf("session %s is running under other policy flags", s.Name),
		"start a session of its own with -s NAME, or add to the running policy with `escrow reload`")
}
