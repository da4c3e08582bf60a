package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

type runner struct {
	*launcher
	choices                        *commitFlags
	commit, quiet, verbose, dryRun bool
	steps, audit                   string
	umask                          int // the command's

	execute func(*session.Member, keeper.Command) (status int, err error)
	// review, if set, follows the command, and returns how many rows it printed.
	review  func() (rows int, err error)
	session *session.Session
	logged  int64 // where this run's events begin in the audit log
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:         "run [flags] [--] COMMAND...",
		Short:       "Run a command confined, with its file changes held back",
		GroupID:     groupRun,
		Annotations: map[string]string{wrapsCommand: "yes"},
		Example: "  escrow run -- sh -c 'git mv src lib && go test ./...'\n  escrow run --allow-host api.example.com -d '*.pem' -- npm test\n" +
			"  escrow run --commit -- gofmt -w .",
	}
	newRunner(cmd)
	return cmd
}

// newRunner gives cmd the flags and the behaviour of run.
func newRunner(cmd *cobra.Command) *runner {
	r := &runner{launcher: newLauncher(cmd), umask: callerUmask(), execute: (*session.Member).Run}
	set := cmd.Flags()
	set.SetInterspersed(false)
	set.BoolVar(&r.commit, "commit", false, "commit if the command exits 0")
	set.BoolVarP(&r.quiet, "quiet", "q", false, "print no notices")
	set.BoolVarP(&r.verbose, "verbose", "v", false, "say what was loaded")
	set.BoolVarP(&r.dryRun, "dry-run", "n", false, "print the plan, and run nothing")
	set.StringVar(&r.steps, "steps", "", "`UNIT` of review: run, or shell for each shell command (the default for agents and interactive shells)")
	set.StringVar(&r.audit, "audit", "", "`LEVEL` of the audit log: changes (the default), or full for every file access too")
	choices := pflag.NewFlagSet("commit", pflag.ContinueOnError)
	r.choices = addCommitFlags(choices)
	set.AddFlagSet(choices)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.argv = args
		if err := r.check(choices); err != nil {
			return err
		}
		if r.audit != "" {
			r.flags.Set = append(r.flags.Set, fmt.Sprintf("audit.level = %q", r.audit))
		}
		if r.dryRun {
			return r.printPlan()
		}
		return r.run(cmd)
	}
	return r
}

func (r *runner) check(choices *pflag.FlagSet) (err error) {
	choices.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !r.commit {
			err = hint.Wrap(fmt.Errorf("--%s is a choice of a commit", flag.Name), "add --commit")
		}
	})
	switch {
	case err != nil:
	case len(r.argv) == 0 && !r.dryRun:
		err = hint.Wrap(errors.New("no command to run"), "for example: escrow run -- make test")
	case r.steps != "" && r.steps != "run" && r.steps != "shell":
		err = hint.Wrap(fmt.Errorf("unknown --steps %q", r.steps), "use run or shell")
	case r.audit != "" && r.audit != "changes" && r.audit != "full":
		err = hint.Wrap(fmt.Errorf("unknown --audit %q", r.audit), "use changes or full")
	default:
		_, err = r.choices.request()
	}
	return err
}

func (r *runner) printPlan() error {
	p, err := loadPolicy(r.flags, r.argv, r.direct)
	if err != nil {
		return err
	}
	findings, compiled, fidelity, err := compilePlanIn(p, r.isolation.Wanted)
	if err != nil {
		return err
	}
	return printPlan(os.Stdout, findings, compiled, fidelity)
}

func (r *runner) notice(format string, args ...any) {
	if !r.quiet {
		notify(format, args...)
	}
}

func (r *runner) run(cmd *cobra.Command) error {
	s, member, err := r.enter(cmd)
	if err != nil {
		return err
	}
	defer member.Close()
	r.session, r.logged = s, audit.End(s.AuditPath())
	var status int
	if err = r.checkClean(member); err == nil {
		r.greet(member)
		interactive := keeper.InteractiveShell(r.argv) && (isTerminal(os.Stdin) || slices.Contains(r.argv, "-i"))
		shellSteps := r.steps == "shell" || r.steps == "" && (interactive || r.agent() != "")
		status, err = r.execute(member, keeper.Command{Argv: r.readyAgent(), Umask: r.umask, ShellSteps: shellSteps})
	}
	outcome, leaveErr := member.Leave()
	outcome.Refused = r.withoutTelemetry(outcome.Refused)
	if failure, ok := errors.AsType[keeper.ExitError](err); ok {
		_, reviewErr := r.reviewLog()
		return exitError{failure.Status, errors.Join(err, reviewErr)}
	} else if err != nil {
		return err
	} else if leaveErr != nil {
		return leaveErr
	}
	if err := r.conclude(member, outcome, status); err != nil || status == 0 {
		return err
	}
	return exitError{status: status}
}

// checkClean keeps --direct and --commit from carrying earlier steps, unreviewed, to the host.
func (r *runner) checkClean(member *session.Member) error {
	pending := member.Project
	if r.choices.all {
		pending += member.Outside
	}
	flag := "--commit"
	if r.direct {
		flag = "--direct"
	}
	switch {
	case r.commit && member.Joined && !member.Launch.Direct:
		return hint.Wrap(fmt.Errorf("session %s is live, and --commit would take its other changes too", r.session.Name), "use a session of its own with -s NAME")
	case pending > 0 && (r.commit || r.direct && !member.Joined):
		return hint.Wrap(fmt.Errorf("%s needs a session with nothing pending, and %s has %s", flag, r.session.Name, text.Count(member.Steps, "step")),
			"commit or discard them first, or use another session with -s NAME")
	}
	return nil
}

func (r *runner) greet(member *session.Member) {
	if member.Joined {
		r.notice("joined the live session %s, under the policy it is running with%s", r.session.Name, map[bool]string{true: " (--direct)"}[member.Launch.Direct])
	}
	if member.Steps > 0 {
		r.notice("session %s already has %s pending, the oldest from %s", r.session.Name, text.Count(member.Steps, "step"), text.Ago(time.Since(member.Oldest)))
	}
	if member.Drift != "" {
		r.notice("%s", driftNotice(member.Drift))
	}
	if cwd, err := syscall.Getwd(); err == nil && !tree.Within(cwd, r.session.Root) {
		r.notice("the project is %s; its rules do not guard the current directory", r.session.Root)
	}
	if r.findings == nil || member.Joined {
		return
	}
	r.noticeIsolation()
	r.noticeRootsLimit()
	for _, line := range plan.Notices(r.findings, r.fidelity) {
		r.notice("%s", line)
	}
	if net := r.findings.Policy.Net; net.Online() {
		if err := egress.CheckProxies(os.Environ()); err != nil {
			r.notice("connections through your proxy will fail: %v; see https_proxy, http_proxy and all_proxy", err)
		}
	}
	if r.verbose {
		p := r.findings.Policy
		_, dropped := p.Environ(os.Environ())
		notify("session %s, project %s, isolation %s, %s", r.session.Name, p.Root, r.fidelity.Isolation, text.Count(len(p.Rules), "rule"))
		notify("loaded: %s", strings.Join(append([]string{"the built-in rules"}, p.Files...), ", "))
		for _, rule := range p.Rules {
			if !rule.Builtin() {
				notify("rule %s (%s)", rule.Text, rule.Source)
			}
		}
		if len(dropped) > 0 {
			notify("removed from the environment: %s", strings.Join(dropped, ", "))
		}
	}
}
