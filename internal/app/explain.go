package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/tree"
)

// PolicyToExplain returns the policy that a run with these flags would be under, and its isolation.
// With no flags, that is the running policy of the live session which the run would join.
func (a *App) PolicyToExplain(ctx context.Context, choice SessionChoice, flags policy.Flags, direct bool) (p *policy.Policy, isolation string, err error) {
	if flags.IsZero() && !direct {
		if s, err := a.OpenSession(choice); err == nil && s.Live() {
			if p, err := s.Policy(); err == nil {
				a.notifyf("this is the policy that session %s is running with; `escrow reload%s` reads the files again", s.Name, a.SessionFlag(s))
				return p, s.LastIsolation(), nil
			}
		}
	}
	p, err = a.policyInForce(flags, direct)
	if err == nil && !a.InsideSandbox() {
		p, err = a.withCredentialsToExplain(ctx, p)
	}
	return p, session.Auto, err
}

// Explain gives the policy's verdicts on each target, which is a path or a URL.
func (a *App) Explain(p *policy.Policy, targets []string) ([]Explanation, error) {
	if !a.InsideSandbox() {
		findings, err := survey.Find(p, a.surveyCacheDir())
		if err != nil {
			return nil, err
		}
		p = findings.Policy
	}
	explanations := make([]Explanation, len(targets))
	for i, target := range targets {
		explain := a.explainPath
		if isURL(target) {
			explain = a.explainURL
		}
		var err error
		if explanations[i], err = explain(p, target); err != nil {
			return nil, invalid(err)
		}
	}
	return explanations, nil
}

// An Explanation is the policy's verdicts on one target. Lift says how to allow what is denied,
// and Use, which is the better choice, how to use the credentials without showing them.
type Explanation struct {
	Target  string          `json:"target"`
	Read    *policy.Verdict `json:"read,omitempty"`
	Write   *policy.Verdict `json:"write,omitempty"`
	Exec    *policy.Verdict `json:"exec,omitempty"`
	Connect *policy.Verdict `json:"connect,omitempty"`
	Request *policy.Verdict `json:"request,omitempty"`
	Use     string          `json:"use,omitempty"`
	Risk    string          `json:"risk,omitempty"`
	Lift    string          `json:"lift,omitempty"`
	Notes   []string        `json:"notes,omitempty"`
}

func (a *App) explainPath(p *policy.Policy, path string) (Explanation, error) {
	switch {
	case path == "":
		return Explanation{}, errors.New("a target is empty")
	case path == "~" || strings.HasPrefix(path, "~/"):
		path = p.Home + path[1:]
	case !strings.HasPrefix(path, "/"):
		cwd, err := a.Getwd()
		if err != nil {
			return Explanation{}, fmt.Errorf("cannot find the current directory: %w", err)
		}
		path = cwd + "/" + path
	}
	target := policy.Target{Path: keeper.Outside(policy.Resolve(path)), Dir: strings.HasSuffix(path, "/")}
	info, err := os.Stat(target.Path)
	if err == nil {
		target.Dir = info.IsDir()
	}
	absent, write := errors.Is(err, os.ErrNotExist), policy.OpWrite
	if absent {
		write = policy.OpCreate
	}
	// The search covers only the project, and what git tracks may have changed since.
	if err == nil && info.Mode().IsRegular() && mask.NewJudge(p).Show(target.Path, tree.File).Kind == mask.Tracked {
		p = p.WithFindings([]string{target.Path}, p.Linked)
	}
	e := Explanation{
		Target: target.Path,
		Read:   new(p.Decide(policy.OpRead, target).Outcome(policy.OpRead)),
		Write:  new(p.Decide(write, target).Outcome(write)),
		Exec:   new(p.Decide(policy.OpExec, target)),
		Risk:   p.Risk(target),
	}
	if plan.IsOwnDevice(target.Path) {
		own := &policy.Verdict{Decision: policy.Allowed, Rule: plan.OwnRule, Source: "default"}
		e.Read, e.Write = own, own
		return e, nil
	}
	if err == nil && info.Mode().Type() == os.ModeSocket {
		e.Connect = new(p.Decide(policy.OpConnect, target))
	}
	for _, verdict := range []*policy.Verdict{e.Read, e.Connect, e.Write, e.Exec} {
		if verdict != nil && (verdict.Decision == policy.Denied || verdict.Decision == policy.Masked) {
			e.Lift = verdict.Lift()
			break
		}
	}
	e.Notes = append(readings(e.Read, e.Write), caveats(p, target, *e.Write, absent)...)
	use := p.UseOf(target.Path, *e.Read)
	if e.Use = use.Flag(); use.InForce {
		e.Notes = append(e.Notes, "escrow uses credentials from here for the sandbox, without showing them")
	}
	if line, ok := p.UnenforcedDeny(target); ok {
		e.Notes = append(e.Notes, fmt.Sprintf("%s (%s) is not enforced, since builds need it: see `escrow builtin build-files`; .escrowignore or -d would hide it",
			line.Source, line.Rule))
	}
	if prefix := a.Getenv(keeper.CopyVariable); prefix != "" && e.Write.Decision == policy.Staged && !strings.HasPrefix(path, prefix) && policy.Resolve(path) == target.Path {
		e.Notes = append(e.Notes, "this sandbox works in a copy, so this path cannot be written, nor read in the project: use "+prefix+target.Path)
	}
	return e, nil
}

// readings says why a rule covers a path that it does not literally name.
func readings(verdicts ...*policy.Verdict) (notes []string) {
	for _, verdict := range verdicts {
		if verdict.Reading != "" {
			notes = append(notes, fmt.Sprintf("%s is %s", verdict.Source, verdict.Reading))
		}
	}
	return slices.Compact(notes)
}

// caveats says where the kernel's answer can differ from a deny or protect.
func caveats(p *policy.Policy, target policy.Target, write policy.Verdict, absent bool) (notes []string) {
	if runtime.GOOS != "linux" || !write.Verb.Narrows() {
		return nil
	}
	if write.Floating && write.Verb == policy.VerbDeny && !p.Guards(target.Path) {
		notes = append(notes, "not enforced here: on Linux a **/ deny holds in the project, the home, and readwrite and passthrough grants")
	} else if write.Floating && write.Verb == policy.VerbProtect && !p.Searched(target.Path) {
		notes = append(notes, "not enforced here: Linux looks for a **/ protect only in the project and in readwrite and passthrough grants")
	}
	if absent {
		notes = append(notes, "nothing is there yet: the rule guards the host's files, and does not keep the sandbox from making its own")
	}
	return notes
}
