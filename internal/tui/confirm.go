package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/terminal"
	"github.com/escrow/escrow/internal/text"
)

// A confirmation shows what a request would really do, and takes the answer.
type confirmation struct {
	panes
	request  Request
	proposal *Proposal
	shownAt  time.Time // keys from before this were not an answer to it
	agreed   bool      // y was the last key, so Enter will apply it
}

func (r *model) propose(request Request) {
	pending := r.pending
	r.start("Checking", func() func() {
		proposal, err := pending.Propose(request)
		return func() {
			if r.confirming, r.problem = nil, err; err == nil {
				r.confirming = &confirmation{panes: panes{list: newList()}, request: request, proposal: proposal}
				r.confirming.rows = itemRows(nil, proposal.Items, 0)
			}
		}
	})
}

func (r *model) pressConfirming(key terminal.Key, input terminal.Input) {
	c := r.confirming
	if c.shownAt.IsZero() || input.At.Before(c.shownAt) {
		return
	}
	request, agreed := c.request, c.agreed
	c.agreed = false
	switch {
	case key == terminal.KeyEscape || key == 'n' || key == 'q':
		r.confirming = nil
	case key == 'y':
		c.agreed = c.canApply()
	case key == terminal.KeyEnter && agreed:
		// An Enter that came with other keys is an unmarked paste.
		if c.agreed = len(input.Keys) > 1; !c.agreed {
			r.apply(c)
		}
	case c.choose(&request, key):
		r.propose(request)
	default:
		c.press(key)
	}
}

func (c *confirmation) canApply() bool { return c.proposal.Blocked == "" && c.proposal.Count > 0 }

// A choice is one of commit's flags.
type choice struct {
	key     terminal.Key
	subject string
	now     string
	next    func(*Request)
}

func (c *confirmation) choices() []choice {
	p, q := c.proposal, c.request
	var choices []choice
	if p.Outside > 0 || q.Outside {
		choices = append(choices, choice{'o', text.Count(p.Outside, "change") + " outside the project",
			map[bool]string{false: "leave pending", true: "commit too"}[q.Outside],
			func(q *Request) { q.Outside = !q.Outside }})
	}
	if p.Risky > 0 || q.Risky != "" {
		choices = append(choices, choice{'r', text.Count(p.Risky, "risky change"),
			map[string]string{"skip": "leave pending", "allow": "commit too"}[q.Risky],
			func(q *Request) { q.Risky = after(q.Risky, "", "skip", "allow") }})
	}
	if p.Conflicts > 0 || q.OnConflict != "" {
		choices = append(choices, choice{'x', text.Count(p.Conflicts, "conflict"),
			map[string]string{"markers": "write both, with markers", "host": "keep the host's", "staged": "overwrite the host's"}[q.OnConflict],
			func(q *Request) { q.OnConflict = after(q.OnConflict, "", "markers", "host", "staged") }})
	}
	if p.Drift != "" || q.OnDrift != "" {
		choices = append(choices, choice{'w', "you have " + p.Drift,
			map[string]string{"branch": "only its commits, on a new branch", "allow": "apply to what you have now"}[q.OnDrift],
			func(q *Request) { q.OnDrift = after(q.OnDrift, "", "branch", "allow") }})
	}
	return choices
}

func (c *confirmation) choose(request *Request, key terminal.Key) bool {
	for _, choice := range c.choices() {
		if choice.key == key {
			choice.next(request)
			return true
		}
	}
	return false
}

// after gives the value that follows now, going round.
func after(now string, values ...string) string {
	return values[(slices.Index(values, now)+1)%len(values)]
}

func (c *confirmation) verb() string {
	if c.request.Discard {
		return "Discard"
	}
	return "Commit"
}

func (c *confirmation) title() string {
	title := c.verb() + " " + text.Count(c.proposal.Count, "change")
	if c.request.UpTo > 0 {
		title += fmt.Sprintf(", up to step %d", c.request.UpTo)
	}
	return title
}

func (c *confirmation) footer(width int) []line {
	var lines []line
	for _, choice := range c.choices() {
		lines = append(lines, line{{bold, string(rune(choice.key)) + " "}, {yellow, cmp.Or(choice.now, "undecided")}, {plain, ": " + choice.subject}})
	}
	switch {
	case c.agreed:
		return append(lines, wrapWords(bold, "Press Enter to "+strings.ToLower(c.verb())+", or Esc to go back.", width)...)
	case c.canApply():
		return append(lines, keyHints(width, "y then Enter", strings.ToLower(c.verb()), "Esc", "back")...)
	}
	lines = append(lines, wrapWords(red, cmp.Or(c.proposal.Blocked, "Nothing to "+strings.ToLower(c.verb())+"."), width)...)
	return append(lines, keyHints(width, "Esc", "back")...)
}

func (r *model) apply(c *confirmation) {
	activity, level := "Committing", r.level
	if c.request.Discard {
		activity = "Discarding"
	}
	r.applying = true
	r.start(activity, func() func() {
		outcome, err := c.proposal.Apply(func(done, total int) {
			r.progress.Store(&[2]int{done, total})
		})
		pending, loadErr := r.source.Load(level)
		return func() {
			r.applying, r.confirming, r.problem = false, nil, err
			if err == nil {
				r.outcomes, r.message = append(r.outcomes, outcome), outcome
			}
			if loadErr != nil {
				r.finish(cmp.Or(err, loadErr))
			} else if r.show(pending); len(pending.Steps) == 0 {
				r.finish(err)
			}
		}
	})
}
