package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/terminal"
	"github.com/escrow/escrow/internal/text"
)

// conclude is the end of a run: what was refused, what is pending, and what to do with it.
func (r *runner) conclude(member *session.Member, outcome keeper.Outcome, status int) error {
	pending := outcome.Steps > 0
	asks := pending && !r.commit && !member.Joined && canAsk() && isTerminal(os.Stdout) && terminal.InForeground()
	if asks {
		terminal.Reset()
	}
	for _, notice := range outcome.Notices {
		tell(notice)
	}
	if r.review == nil {
		r.reportRefused(outcome.Refused)
	}
	logRows, err := r.reviewLog()
	if err != nil {
		return err
	}
	createdRisks := r.reportCreatedRisks()
	switch {
	case r.commit && status == 0:
		request, _ := r.choices.request()
		return (&committer{quiet: r.quiet}).commit(r.session, request)
	case asks && !r.quiet:
		return r.offer(len(outcome.Notices) + min(len(outcome.Refused), mostRefusals+1) + logRows + createdRisks)
	case pending && !member.Joined:
		outside := ""
		if outcome.Outside > 0 {
			outside = ", with changes outside the project"
		}
		r.notice("%s pending%s: see `escrow status%s`, then commit or discard", text.Count(outcome.Steps, "step"), outside, sessionFlag(r.session))
	}
	return nil
}

const mostRefusals = 6

func (r *runner) reportRefused(refused []egress.Refusal) {
	for _, refusal := range refused[:min(len(refused), mostRefusals)] {
		fix := refusal.Rule
		if refusal.Flag != "" {
			fix = "allow it with " + refusal.Flag
		}
		if refusal.Flag != "" && refusal.Port == policy.AnyPort {
			fix += " (add :PORT unless it is 80 or 443)"
		}
		r.notice("refused %s: %s", refusal.Target(), fix)
	}
	if len(refused) > mostRefusals {
		r.notice("refused %d more: see `escrow log --denied%s`", len(refused)-mostRefusals, sessionFlag(r.session))
	}
}

// reviewLog says what the run's part of the audit log has for the user.
func (r *runner) reviewLog() (rows int, err error) {
	if rows = r.reportAlerts(); r.review == nil {
		return rows, nil
	}
	more, err := r.review()
	return rows + more, err
}

// reportAlerts tells of the run's alerts, and of events that were dropped. -q does not silence it.
func (r *runner) reportAlerts() (rows int) {
	const mostAlerts = 6
	var shown []string
	var unlisted int
	var gap audit.Event
	_, err := audit.Read(r.session.AuditPath(), r.logged, audit.Filter{Alerts: true}, func(event audit.Event) error {
		line := fmt.Sprintf("alert: %s %s (%s)", event.Op, text.Shorten(event.Target, 200), event.Verdict)
		switch {
		case event.Kind == audit.Gap:
			gap.Dropped, gap.Rule = gap.Dropped+event.Dropped, event.Rule
		case slices.Contains(shown, line):
		case len(shown) < mostAlerts:
			shown = append(shown, line)
		default:
			unlisted++
		}
		return nil
	})
	if unlisted > 0 {
		shown = append(shown, fmt.Sprintf("%s: see `escrow log --alerts%s`", text.Count(unlisted, "more alert"), sessionFlag(r.session)))
	}
	if gap.Dropped > 0 {
		shown = append(shown, gapNotice(gap))
	}
	if err != nil {
		shown = append(shown, "cannot look for alerts: "+err.Error())
	}
	for _, line := range shown {
		tell(line)
	}
	return len(shown)
}

// reportCreatedRisks flags what went straight to the host and will be obeyed there. -q does not silence it.
func (r *runner) reportCreatedRisks() (count int) {
	if r.findings == nil || !r.findings.Policy.ReachesHost() {
		return 0
	}
	after, err := survey.Find(r.findings.Policy, surveyCacheDir())
	if err != nil {
		notify("cannot check for new risky files: %v", err)
		return 0
	}
	for _, risk := range plan.CreatedRisks(r.findings, after) {
		notify("risky, and already on the host: %s: %s", risk.Path, risk.Reason)
		count++
	}
	return count
}

// offer shows what is pending and asks what to do. Whatever goes wrong, it stays pending.
func (r *runner) offer(rowsAbove int) error {
	for {
		snapshot, err := r.session.Snapshot(session.Options{Seal: true, CountScratch: true})
		if err != nil {
			return err
		}
		shown := summary{session: r.session, Snapshot: snapshot, changes: snapshot.Net(snapshot.Tracks(), review.Latest)}
		if len(shown.changes) > 0 {
			shown.plan, shown.planErr = snapshot.Plan(commit.Request{Selection: review.Selection{UpTo: review.Latest}})
			shown.print(rowsAbove)
			err = shown.ask()
		}
		snapshot.Close()
		if err != nil {
			printError(hint.ForSession(err, sessionFlag(r.session)))
		}
		if rowsAbove = 2; !errors.Is(err, session.ErrChanged) {
			return nil
		}
	}
}

// summary is what the end of a run shows, and so all that its answer may commit or discard.
type summary struct {
	session *session.Session
	*session.Snapshot
	changes []*review.Change
	plan    *commit.Plan
	planErr error
}

// question is the longest wording that leaves room for the answer.
func question() string {
	const full = "[r]eview, [c]ommit, [d]iscard or [k]eep? (then Enter) "
	if columns, _ := windowSize(); columns <= len(full) {
		return "[r]eview [c]ommit [d]iscard [k]eep? "
	}
	return full
}

func windowSize() (columns, rows int) {
	columns, rows, _ = term.GetSize(int(os.Stderr.Fd()))
	return max(cmp.Or(columns, 80), 24), cmp.Or(rows, 24)
}

func (s summary) ask() error {
	for {
		answer, err := terminal.Ask(question())
		if err != nil && !errors.Is(err, terminal.ErrCancelled) {
			return err
		}
		switch strings.ToLower(answer) {
		case "r", "review":
			return showReview(s.session, review.Medium)
		case "c", "commit":
			if obstacle := s.obstacle(); obstacle != "" {
				notify("nothing was written: %s", obstacle)
				continue
			}
			return s.commit()
		case "d", "discard":
			if err = s.session.DiscardShown(nil, s.Discarding(nil)); err == nil {
				notify("discarded %s; `escrow undo%s` reverses that", text.Count(len(s.changes), "change"), sessionFlag(s.session))
			}
			return err
		case "k", "keep", "":
			notify("kept; later, `escrow review%[1]s`, `escrow commit%[1]s` or `escrow discard%[1]s`", sessionFlag(s.session))
			return nil
		}
	}
}

// obstacle says why a plain commit cannot go through, or "".
func (s summary) obstacle() string {
	var reasons []string
	switch {
	case s.planErr != nil:
		return s.planErr.Error()
	case !slices.ContainsFunc(s.changes, func(c *review.Change) bool { return c.Class == ledger.Project }):
		reasons = append(reasons, "every change is outside the project")
	case s.plan.Drift != "":
		reasons = append(reasons, "you have "+s.plan.Drift)
	}
	if n := len(s.plan.Risky); n > 0 {
		reasons = append(reasons, text.Count(n, "risky change"))
	}
	if n := len(s.plan.Conflicts); n > 0 {
		reasons = append(reasons, text.Count(n, "conflict"))
	}
	if len(reasons) == 0 {
		return ""
	}
	return strings.Join(reasons, ", ") + "; type r to decide"
}

func (s summary) commit() error {
	c := committer{review: s.Review, plan: s.plan, changes: s.plan.Changes()}
	remaining, err := s.session.CommitShown(s.plan, showProgress("writing"))
	if err == nil {
		c.printFindings(true)
		c.printOutcome(s.session, remaining)
	}
	return err
}

type section struct {
	heading string
	changes []*review.Change
	rows    int
}

func (s summary) sections() []section {
	var plain, risky []*review.Change
	for _, change := range s.changes {
		if change.Risk != "" {
			risky = append(risky, change)
		} else {
			plain = append(plain, change)
		}
	}
	project, outside := splitOutside(plain)
	return slices.DeleteFunc([]section{
		{heading: "Pending in the project:", changes: project},
		{heading: "Outside the project, left by [c]ommit:", changes: outside},
		{heading: "Risky, so read these first:", changes: risky},
	}, func(s section) bool { return len(s.changes) == 0 })
}

// print fits the pending changes on one screen, with the question and the rows above them.
func (s summary) print(rowsAbove int) {
	const fewestRows, mostRows = 2, 30
	columns, rows := windowSize()
	out := bufio.NewWriter(os.Stderr)
	defer out.Flush()
	list := changeList{Review: s.Review, out: out, palette: paletteFor(os.Stderr), countLines: true, width: columns}

	var notes []string
	if s.ScratchFiles > 0 {
		notes = append(notes, list.paint(faint, list.fit(scratchNotice(s.Snapshot))))
	}
	room := rows - rowsAbove - 2 - len(question())/columns - len(notes)
	if obstacle := text.Escape(s.obstacle()); obstacle != "" {
		obstacle = "Before a commit: " + obstacle + "."
		notes, room = append(notes, list.paint(yellow, obstacle)), room-1-len(obstacle)/columns
	}
	sections := s.sections()
	room = max(min(room-len(sections), mostRows), fewestRows*len(sections))
	// The last sections take what they need of an equal share, and the project gets the rest.
	for i := len(sections) - 1; i >= 0; i-- {
		share := room / (i + 1)
		sections[i].rows = min(len(list.brief(sections[i].changes, share)), share)
		room -= sections[i].rows
	}
	fmt.Fprintln(out)
	for _, section := range sections {
		fmt.Fprintln(out, list.paint(bold, list.fit(section.heading)))
		list.print(section.changes, section.rows)
	}
	for _, note := range notes {
		fmt.Fprintln(out, note)
	}
}
