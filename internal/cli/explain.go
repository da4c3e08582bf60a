package cli

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/text"
)

func explainCommand() *cobra.Command {
	var asJSON, direct bool
	cmd := &cobra.Command{
		Use:     "explain [PATH|URL...]",
		Short:   "Show the policy in force, or the verdict and rule for each target",
		Example: "  escrow explain .env ~/.bashrc https://api.example.com",
		GroupID: groupPolicy,
	}
	flags := addPolicyFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&direct, "direct", false, "explain as for run --direct")
	cmd.RunE = func(cmd *cobra.Command, targets []string) (err error) {
		var p *policy.Policy
		isolation := session.Auto
		if flags.IsZero() && !direct {
			p, isolation = runningPolicy(cmd)
		}
		if p == nil {
			p, err = policyInForce(flags, direct)
		}
		if err != nil {
			return err
		}
		if len(targets) == 0 {
			return explainPolicy(p, isolation, asJSON)
		}
		return explainTargets(p, targets, asJSON)
	}
	return cmd
}

// runningPolicy returns the policy and isolation of the live session which a plain run would join, or nil.
func runningPolicy(cmd *cobra.Command) (*policy.Policy, string) {
	s, err := openSession(cmd)
	if err != nil || !s.Live() {
		return nil, session.Auto
	}
	p, err := s.Policy()
	if err != nil {
		return nil, session.Auto
	}
	notify("this is the policy that session %s is running with; `escrow reload%s` reads the files again", s.Name, sessionFlag(s))
	return p, s.LastIsolation()
}

// policyInForce is the sandbox's own policy inside one. Outside, it leaves out
// what an untrusted project asks for, and says so.
func policyInForce(flags *policy.Flags, direct bool) (*policy.Policy, error) {
	if insideSandbox() {
		if !flags.IsZero() || direct {
			return nil, usage(errors.New("policy flags have no effect inside the sandbox"))
		}
		data, err := os.ReadFile(os.Getenv(policy.FileVariable))
		if err != nil {
			return nil, fmt.Errorf("cannot read the sandbox's policy: %w", err)
		}
		return policy.Decode(data)
	}
	options, err := policyOptions(flags, nil, direct)
	if err != nil {
		return nil, err
	}
	p, err := policy.Load(options)
	if untrusted, ok := errors.AsType[*policy.UntrustedError](err); ok {
		notify("%s is not trusted, so only its narrowing rules count here; see `escrow trust`", untrusted.Files[0])
		options.Untrusted = true
		return policy.Load(options)
	}
	return p, err
}

type explanation struct {
	Target  string          `json:"target"`
	Read    *policy.Verdict `json:"read,omitempty"`
	Write   *policy.Verdict `json:"write,omitempty"`
	Exec    *policy.Verdict `json:"exec,omitempty"`
	Connect *policy.Verdict `json:"connect,omitempty"`
	Risk    string          `json:"risk,omitempty"`
	Lift    string          `json:"lift,omitempty"`
	Notes   []string        `json:"notes,omitempty"`
}

func explainTargets(p *policy.Policy, targets []string, asJSON bool) error {
	if !insideSandbox() {
		findings, err := survey.Find(p, surveyCacheDir())
		if err != nil {
			return err
		}
		p = findings.Policy
	}
	explanations := make([]explanation, len(targets))
	for i, target := range targets {
		explain := explainPath
		if scheme, _, ok := strings.Cut(target, "://"); ok && !strings.Contains(scheme, "/") {
			explain = explainURL
		}
		var err error
		if explanations[i], err = explain(p, target); err != nil {
			return usage(err)
		}
	}
	if asJSON {
		return printJSON(struct {
			Version      int           `json:"version"`
			Explanations []explanation `json:"explanations"`
		}{jsonVersion, explanations})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, e := range explanations {
		e.print(table)
	}
	return table.Flush()
}

func explainPath(p *policy.Policy, path string) (explanation, error) {
	switch {
	case path == "":
		return explanation{}, errors.New("a target is empty")
	case path == "~" || strings.HasPrefix(path, "~/"):
		path = p.Home + path[1:]
	case !strings.HasPrefix(path, "/"):
		cwd, err := os.Getwd()
		if err != nil {
			return explanation{}, fmt.Errorf("cannot find the current directory: %w", err)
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
	e := explanation{
		Target: target.Path,
		Read:   new(p.Decide(policy.OpRead, target)),
		Write:  new(p.Decide(write, target)),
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
		if verdict != nil && verdict.Decision == policy.Denied {
			e.Lift = verdict.Lift()
			break
		}
	}
	e.Notes = caveats(p, target, *e.Write, absent)
	if prefix := os.Getenv(keeper.CopyVariable); prefix != "" && e.Write.Decision == policy.Staged && !strings.HasPrefix(path, prefix) && policy.Resolve(path) == target.Path {
		e.Notes = append(e.Notes, "this sandbox works in a copy, so this path cannot be written, nor read in the project: use "+prefix+target.Path)
	}
	return e, nil
}

// caveats says where the kernel's answer can differ from a deny or protect.
func caveats(p *policy.Policy, target policy.Target, write policy.Verdict, absent bool) (notes []string) {
	if runtime.GOOS != "linux" || !write.Verb.Narrows() {
		return nil
	}
	if write.Floating && !p.Searched(target.Path) {
		notes = append(notes, "not enforced here: Linux looks for a **/ pattern only in the project and in readwrite and passthrough grants")
	}
	if absent {
		notes = append(notes, "nothing is there yet: the rule guards the host's files, and does not keep the sandbox from making its own")
	}
	return notes
}

func explainURL(p *policy.Policy, target string) (explanation, error) {
	parsed, err := url.Parse(target)
	if err != nil || parsed.Hostname() == "" {
		return explanation{}, hint.Wrap(fmt.Errorf("%q is not a URL with a host", target), "write it as https://HOST or tcp://HOST:PORT")
	}
	port := map[string]uint64{"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "git": 9418}[parsed.Scheme]
	if parsed.Port() != "" {
		port, err = strconv.ParseUint(parsed.Port(), 10, 16)
	}
	if err != nil || port == 0 {
		return explanation{}, hint.Wrap(fmt.Errorf("%q has no port from 1 to 65535", target), "write it as %s://HOST:PORT", parsed.Scheme)
	}
	verdict := p.Net.Decide(parsed.Hostname(), uint16(port))
	e := explanation{Target: target, Connect: &verdict}
	if verdict.Decision == policy.Denied {
		e.Lift = p.Net.Lift(parsed.Hostname(), uint16(port))
	}
	return e, nil
}

func (e explanation) print(out io.Writer) {
	fmt.Fprintln(out, text.Escape(e.Target))
	for i, verdict := range []*policy.Verdict{e.Read, e.Write, e.Exec, e.Connect} {
		if verdict != nil {
			op := []policy.Op{policy.OpRead, policy.OpWrite, policy.OpExec, policy.OpConnect}[i]
			fmt.Fprintf(out, "  %s\t%s\t%s\t(%s)\n", op, verdict.Decision, text.Escape(verdict.Rule), text.Escape(verdict.Source))
		}
	}
	if e.Risk != "" {
		fmt.Fprintf(out, "  risky: %s\n", e.Risk)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(out, "  note: %s\n", text.Escape(note))
	}
	if e.Lift != "" {
		fmt.Fprintf(out, "  to allow it: %s\n", text.Escape(e.Lift))
	}
}
