package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
)

// Notices are the few lines that a run starts with: the policy files, what is hidden in the project and what
// is not, the grants that a deny overrules, and where enforcement falls short. They are not escaped.
func Notices(f *Findings, report Report) []string {
	const mostHidden, mostOverruled, mostShortfalls = 2, 1, 2
	p := f.Policy
	var lines, partial, shortfalls []string
	for _, name := range report.Names() {
		c := report.Capabilities[name]
		if c.Status == Partial {
			partial = append(partial, name)
		}
		for _, s := range c.Shortfalls {
			if s.Notable {
				shortfalls = append(shortfalls, strings.ReplaceAll(s.Reason, p.Root+"/", ""))
			}
		}
	}
	summary := "default policy"
	if files := policyFiles(p); len(files) > 0 {
		summary = "policy from " + listSome(files)
	}
	if len(partial) > 0 {
		summary += fmt.Sprintf("; partial: %s (see `escrow doctor`)", strings.Join(partial, ", "))
	}
	lines = append(lines, summary)
	lines = append(lines, atMost(mostHidden, describeHidden(p, report.Hidden, f.Partial), "and %d more rules hide files: `escrow run -n` lists them")...)
	lines = append(lines, describeUnenforced(p)...)
	lines = append(lines, atMost(mostOverruled, describeOverruled(f), "and %d more grants are overruled")...)
	return append(lines, atMost(mostShortfalls, shortfalls, "and %d more gaps: `escrow run -n` lists them")...)
}

// atMost keeps n lines and counts the rest, unless that would save no line.
func atMost(n int, lines []string, rest string) []string {
	if len(lines) <= n+1 {
		return lines
	}
	return append(lines[:n:n], fmt.Sprintf(rest, len(lines)-n))
}

func policyFiles(p *policy.Policy) []string {
	var names []string
	for _, file := range p.Files {
		if state := filepath.Dir(filepath.Dir(file)); file == policy.LearnedFile(state, p.Root) {
			names = append(names, "`escrow learn --list`")
		} else {
			names = append(names, shortPath(p, file))
		}
	}
	return names
}

// describeHidden gives a line for each flag that would lift something.
func describeHidden(p *policy.Policy, hidden []Hidden, mayBeMore bool) []string {
	const longestName = 100
	var causes [][2]string // what is done, and why
	names := map[[2]string][]string{}
	for _, h := range hidden {
		if p.UseOf(h.Path, h.Verdict).InForce && h.Verdict.StandIn != "" {
			continue
		}
		cause := [2]string{"hiding", describeCause(p, h.Path, h.Verdict)}
		if h.Verdict.StandIn != "" {
			cause[0] = "hiding the secrets in"
		}
		if names[cause] == nil {
			causes = append(causes, cause)
		}
		name := text.Shorten(shortPath(p, h.Path), longestName)
		if h.Has(IsDir) {
			name += "/"
		}
		names[cause] = append(names[cause], name)
	}
	lines := make([]string, len(causes))
	for i, cause := range causes {
		// Directories and shallow paths come first: they are what a build misses.
		slices.SortStableFunc(names[cause], func(a, b string) int { return displayRank(a) - displayRank(b) })
		list := listSome(names[cause])
		if mayBeMore && len(names[cause]) > mostListed {
			list = strings.Join(names[cause][:mostListed], ", ") + " and more"
		}
		lines[i] = fmt.Sprintf("%s %s (%s)", cause[0], list, cause[1])
	}
	return lines
}

// describeUnenforced gives one line for all the lines of ignore files that are not enforced, if there are any.
func describeUnenforced(p *policy.Policy) []string {
	const longestLine = 40
	var files, written []string
	for _, rule := range p.UnenforcedLines() {
		file := shortPath(p, rule.Source[:strings.LastIndexByte(rule.Source, ':')])
		files = append(files, file)
		if line := text.Shorten(rule.Text, longestLine); !slices.Contains(written, line) {
			written = append(written, line)
		}
	}
	if len(written) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("not hiding %s, which builds need (%s; to hide: .escrowignore or -d)", listSome(written), listSome(slices.Compact(files)))}
}

// describeOverruled gives a line for each path that the user granted in vain.
func describeOverruled(f *Findings) (lines []string) {
	p := f.Policy
	for _, rule := range p.Rules {
		if rule.Builtin() || rule.Verb.Narrows() || rule.List != policy.NoList {
			continue
		}
		path, literal := rule.Literal()
		// Finding out whether path is a directory takes a search, so first see whether any deny matches it.
		if !literal || p.Decide(policy.OpRead, policy.Target{Path: path}).Verb != policy.VerbDeny {
			continue
		}
		isDir := slices.ContainsFunc(f.Points, func(point Point) bool { return point.Path == path && point.Has(IsDir) })
		verdict := p.Decide(policy.OpRead, policy.Target{Path: path, Dir: isDir})
		if verdict.Verb != policy.VerbDeny || verdict.Soft {
			continue
		}
		cause := describeCause(p, path, verdict)
		if rule.Verb == policy.VerbSocket { // lifting the deny would open the keys beside an agent's socket
			cause = "move the socket out of what " + verdict.Rule + " covers"
			if kind := verdict.CredentialType(); kind == "ssh" || kind == "gpg" || kind == "1password" || kind == "bitwarden" {
				cause = "for an ssh agent, use --use-cred ssh instead; or " + cause
			}
		}
		lines = append(lines, fmt.Sprintf("a deny overrules %s:%s (%s)", rule.Verb, shortPath(p, path), cause))
	}
	return lines
}

func displayRank(name string) int {
	if dir, ok := strings.CutSuffix(name, "/"); ok {
		return 2 * strings.Count(dir, "/")
	}
	return 2*strings.Count(name, "/") + 1
}

func describeCause(p *policy.Policy, path string, verdict policy.Verdict) string {
	if verdict.Verb == "" {
		return verdict.Rule
	}
	source := verdict.Source
	if file, line, ok := strings.Cut(source, ":"); ok && strings.Trim(line, "0123456789") == "" {
		source = shortPath(p, file)
	}
	if use := p.UseOf(path, verdict).Flag(); use != "" {
		source += "; use unseen: " + use
	}
	if lift := verdict.Lift(); lift != "" {
		return fmt.Sprintf("%s; lift: %s", source, lift)
	}
	return "denied by " + source
}

func shortPath(p *policy.Policy, path string) string {
	if rest, ok := strings.CutPrefix(path, p.Root+"/"); ok {
		return rest
	}
	if rest, ok := strings.CutPrefix(path, p.Home+"/"); ok {
		return "~/" + rest
	}
	return path
}
