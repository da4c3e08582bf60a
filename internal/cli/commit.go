package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

// commitFlags are the choices that `commit` and `run --commit` share.
type commitFlags struct {
	all, allowRisky, skipRisky, allowDrift, branch bool
	onConflict                                     string
}

func addCommitFlags(set *pflag.FlagSet) *commitFlags {
	f := new(commitFlags)
	set.BoolVar(&f.all, "all", false, "commit the changes outside the project too")
	set.BoolVar(&f.allowRisky, "allow-risky", false, "commit what your machine will later run or obey, such as git hooks, or the deletion of a repository")
	set.BoolVar(&f.skipRisky, "skip-risky", false, "commit the rest, and leave the risky changes pending")
	set.StringVar(&f.onConflict, "on-conflict", commit.Stop, "`CHOICE` where both sides changed: stop, markers, staged or host")
	set.BoolVar(&f.allowDrift, "allow-drift", false, "commit although you have pulled or switched branch since")
	set.BoolVar(&f.branch, "branch", false, "commit only the session's git commits, to a branch escrow/SESSION")
	return f
}

func (f *commitFlags) request() (commit.Request, error) {
	request := commit.Request{OnConflict: f.onConflict, AllowDrift: f.allowDrift, Branch: f.branch}
	request.All, request.UpTo = f.all, review.Latest
	switch {
	case !slices.Contains([]string{commit.Stop, commit.Markers, commit.Staged, commit.Host}, f.onConflict):
		return request, usage(hint.Wrap(fmt.Errorf("unknown --on-conflict %q", f.onConflict), "use stop, markers, staged or host"))
	case f.allowRisky && f.skipRisky:
		return request, usage(errors.New("--allow-risky and --skip-risky contradict each other"))
	case f.allowRisky:
		request.Risky = commit.AllowRisky
	case f.skipRisky:
		request.Risky = commit.SkipRisky
	}
	return request, nil
}

func commitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "commit [--upto N] [--all] [PATH...]",
		Short:   "Make the project's pending changes real",
		GroupID: groupReview,
		Example: "  escrow commit\n  escrow commit --upto 3 --dry-run\n  escrow commit src ~/.config/tool",
	}
	flags := addCommitFlags(cmd.Flags())
	addStepFlag(cmd, "upto", "leave the steps after `N` pending")
	var c committer
	cmd.Flags().BoolVarP(&c.dryRun, "dry-run", "n", false, "list what would be committed, and write nothing")
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request, err := flags.request()
		if err != nil {
			return err
		}
		if request.UpTo, err = stepFlag(cmd, "upto"); err != nil {
			return err
		}
		s, err := openSession(cmd)
		if err != nil {
			return err
		}
		if request.Paths, err = resolvePaths(s, args); err != nil {
			return err
		}
		return c.commit(s, request)
	}
	return addRootFlag(cmd)
}

// committer runs a commit and says how it went.
type committer struct {
	dryRun, asJSON, quiet bool

	changes []*review.Change
	review  *review.Review
	plan    *commit.Plan
}

var errDryRun = errors.New("dry run")

func (c *committer) commit(s *session.Session, request commit.Request) error {
	flag := sync.OnceValue(func() string { return sessionFlag(s) })
	var remaining int
	var listing bytes.Buffer // printed once the locks are released, since its reader may be slow
	err := s.Commit(request, func(r *review.Review, plan *commit.Plan) error {
		c.review, c.plan, c.changes = r, plan, plan.Changes()
		remaining = plan.Remaining()
		if !c.dryRun {
			return nil
		}
		if !c.asJSON {
			changeList{Review: r, out: &listing, palette: paletteFor(os.Stdout)}.print(c.changes, 0)
		}
		if err := plan.Blocked(); err != nil {
			return err
		}
		return errDryRun
	}, showProgress("writing"))
	eraseProgress()
	_, _ = listing.WriteTo(os.Stdout)
	if errors.Is(err, errDryRun) || errors.Is(err, session.ErrEmpty) && len(request.Paths) == 0 {
		err = nil
	}
	if c.asJSON && (err == nil || errors.Is(err, commit.ErrNeedsDecision)) {
		return withStatus(errors.Join(err, c.printJSON(err == nil && !c.dryRun)))
	}
	if c.plan != nil {
		for i, finding := range c.plan.Resolved {
			c.plan.Resolved[i].Reason = hint.InSession(finding.Reason, flag())
		}
	}
	c.printFindings(err == nil)
	if err == nil && !c.quiet {
		c.printOutcome(s, remaining)
	} else if err != nil {
		err = hint.ForSession(err, flag())
	}
	return withStatus(err)
}

func (c *committer) printFindings(wentThrough bool) {
	if c.plan == nil {
		return
	}
	if c.plan.Request.Risky == "" {
		printFindings(c.review, "risky", c.plan.Risky)
	} else if c.plan.Request.Risky == commit.SkipRisky && wentThrough {
		printFindings(c.review, "still pending", c.plan.Risky)
	}
	printFindings(c.review, "conflict", c.plan.Conflicts)
	if wentThrough {
		printFindings(c.review, "both changed", c.plan.Resolved)
		printFindings(c.review, "stays", c.plan.Stays)
	}
}

func printFindings(r *review.Review, heading string, findings []commit.Finding) {
	const most = 20
	for _, finding := range findings[:min(len(findings), most)] {
		if r != nil {
			finding.Path = r.Display(finding.Path)
		}
		notify("%s: %s: %s", heading, finding.Path, finding.Reason)
	}
	if len(findings) > most {
		notify("%s: %d more", heading, len(findings)-most)
	}
}

func (c *committer) printOutcome(s *session.Session, remaining int) {
	outcome := "nothing to commit"
	switch {
	case c.dryRun:
		outcome = "would commit " + text.Count(len(c.changes), "change")
	case len(c.changes) > 0:
		outcome = "committed " + text.Count(len(c.changes), "change")
	case c.plan != nil && len(c.plan.Resolved) > 0:
		outcome = fmt.Sprintf("wrote nothing, and dropped the sandbox's versions (`escrow undo%s` reverses that)", sessionFlag(s))
	}
	if remaining > 0 {
		outcome += fmt.Sprintf("; %d still pending (see `escrow status%s`)", remaining, sessionFlag(s))
	}
	tell(outcome)
}

func (c *committer) printJSON(committed bool) error {
	type findingJSON struct {
		Path   string `json:"path"`
		Reason string `json:"reason"`
	}
	list := func(findings []commit.Finding) []findingJSON {
		out := make([]findingJSON, len(findings))
		for i, finding := range findings {
			out[i] = findingJSON(finding)
		}
		return out
	}
	plan := c.plan
	if plan == nil {
		plan = new(commit.Plan)
	}
	return printJSON(struct {
		Version   int           `json:"version"`
		Committed bool          `json:"committed"`
		Changes   []changeJSON  `json:"changes"`
		Drift     string        `json:"drift,omitempty"`
		Risky     []findingJSON `json:"risky"`
		Conflicts []findingJSON `json:"conflicts"`
		Resolved  []findingJSON `json:"resolved"`
		Stays     []findingJSON `json:"stays"`
		Branches  []string      `json:"branches,omitempty"`
	}{jsonVersion, committed, changesJSON(c.changes), plan.Drift, list(plan.Risky), list(plan.Conflicts), list(plan.Resolved), list(plan.Stays), plan.Branches})
}
