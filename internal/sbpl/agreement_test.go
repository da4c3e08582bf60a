package sbpl

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/policy"
)

// None of these exists, so nothing on this machine bears on the policies.
const (
	home   = "/escrow-test/me"
	root   = home + "/app"
	mirror = home + "/state/sessions/s/copy"
	copyAt = mirror + root
)

func load(t testing.TB, direct bool, flags policy.Flags) *policy.Policy {
	t.Helper()
	p, err := policy.Load(policy.Options{Cwd: root, Home: home, StateDir: home + "/state", Direct: direct, Flags: flags})
	if err != nil {
		t.Fatalf("%+v: %v", flags, err)
	}
	p.Root = root
	return p
}

func mustCompile(t testing.TB, p *policy.Policy, layout Layout) *evaluator {
	t.Helper()
	profile, _, err := Compile(p, layout)
	if err != nil {
		t.Fatal(err)
	}
	return evaluate(t, profile)
}

// A generator draws from few names, so that rules and paths meet often.
type generator struct {
	*rand.Rand
	names, globs []string
	deepest      int
}

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) pattern() string {
	segments := make([]string, 1+g.IntN(3))
	for i := range segments {
		segments[i] = g.pick(policy.Quote(g.pick(g.names...)), g.pick(g.globs...))
	}
	return strings.Join(segments, "/")
}

func (g generator) flags() (flags policy.Flags) {
	for range g.IntN(7) {
		verb := g.pick("read", "readwrite", "modify", "stage", "scratch", "passthrough", "protect", "deny", "exec", "socket")
		flags.Rules = append(flags.Rules, verb+":"+g.pick("$ROOT/", "$ROOT/", "~/", "**/", "~/*/")+g.pattern())
	}
	for range g.IntN(7) {
		flags.Deny = append(flags.Deny, g.pick("", "", "!")+g.pick(g.pick(g.globs...), g.pattern(), "./"+g.pattern(), "~/"+g.pattern())+g.pick("", "", "/"))
	}
	flags.Mode, flags.DenyWrite = g.pick("", "", "unveil"), g.IntN(8) == 0
	return flags
}

func (g generator) policy(t *testing.T) (*policy.Policy, string) {
	flags, direct := g.flags(), g.IntN(2) == 0
	p := load(t, direct, flags)
	for i, rule := range p.Rules {
		// As if these -d came from an ignore file, which spares .git, or from that of an enclosing project.
		if rule.List != policy.NoList {
			p.Rules[i].SkipsGit = g.IntN(3) > 0 && !strings.Contains(rule.Text, ".git/")
			p.Rules[i].List = []policy.List{policy.ProjectList, policy.EnclosingList}[g.IntN(8)/7]
		}
	}
	soft := policy.Rule{Verb: policy.Verb(g.pick("deny", "protect")), Pattern: policy.Quote(home + "/" + g.pick(g.names...)), Soft: true}
	p.Rules = append([]policy.Rule{soft}, p.Rules...)
	p.Lifted = []policy.Rule{{Pattern: policy.Quote(g.path())}}
	p.Exempt, p.Linked = []string{root + "/a/.env"}, []policy.Rule{{Verb: policy.VerbDeny, Pattern: policy.Quote(root + "/b/b/b")}}
	// Decoding indexes the changed rules.
	encoded := p.Encode()
	p, err := policy.Decode(encoded)
	if err != nil {
		t.Fatal(err)
	}
	return p, fmt.Sprintf("direct %v, soft %s:%s, rules %q, -d %q, mode %q, deny-write %v", direct, soft.Verb, soft.Pattern, flags.Rules, flags.Deny, flags.Mode, flags.DenyWrite)
}

func (g generator) path() string {
	name := g.pick(root, root, root, home, "/elsewhere")
	for range 1 + g.IntN(g.deepest) {
		name += "/" + g.pick(g.names...)
	}
	return name
}

// disagreements calls found for each operation on which the profile and the policy differ.
func disagreements(e *evaluator, p *policy.Policy, target policy.Target, found func(where, op string, allowed bool)) {
	for op, asked := range map[string]policy.Op{
		"file-read-data": policy.OpRead, "file-write-data": policy.OpWrite, "file-write-mode": policy.OpWrite, "file-link": policy.OpWrite,
		"file-write-create": policy.OpCreate, "process-exec": policy.OpExec, "network-outbound": policy.OpConnect,
	} {
		verdict := p.Decide(asked, target)
		if got := e.allows(request{op: op, path: target.Path, dir: target.Dir}); got != (verdict.Decision == policy.Allowed) {
			found("on the host", op, got)
		}
		// A copy holds only what may be read, and no risky file is protected in it.
		if asked == policy.OpConnect ||
			verdict.Source == "builtin:git" || verdict.Source == "builtin:risky" || p.Decide(policy.OpRead, target).Decision == policy.Denied {
			continue
		}
		inCopy := request{op: op, path: mirror + target.Path, dir: target.Dir}
		if got := e.allows(inCopy); got != (verdict.Decision != policy.Denied) {
			found("in the copy", op, got)
		}
	}
}

func check(t *testing.T, g generator, stricterIsRight bool) {
	seeds, _ := strconv.Atoi(os.Getenv("ESCROW_TEST_SEEDS"))
	allowed, denied := 0, 0
	for seed := range cmp.Or(seeds, 60) {
		g.Rand = rand.New(rand.NewPCG(uint64(seed), 1))
		p, description := g.policy(t)
		profile, _, err := Compile(p, Layout{Copy: mirror, Tag: "tag"})
		if err != nil && strings.Contains(err.Error(), "too many **") {
			continue
		} else if err != nil {
			t.Fatalf("seed %d (%s): %v", seed, description, err)
		}
		e := evaluate(t, profile)
		for range 100 {
			target := policy.Target{Path: g.path(), Dir: g.IntN(3) == 0}
			if p.Decide(policy.OpRead, target).Decision == policy.Denied {
				denied++
			} else {
				allowed++
			}
			disagreements(e, p, target, func(where, op string, allowed bool) {
				if allowed || !stricterIsRight {
					t.Fatalf("seed %d (%s): %s %#v %s: the profile says %v", seed, description, op, target, where, allowed)
				}
			})
		}
	}
	if allowed < denied/5 || denied < allowed/5 {
		t.Errorf("%d reads were allowed and %d denied: the cases are lopsided", allowed, denied)
	}
}

func TestProfileAgreesWithDecide(t *testing.T) {
	t.Parallel()
	check(t, generator{
		names:   []string{"a", "b", "ab", "a.x", ".env", ".git", "vendor", "hooks", `"(a) \]`, "a+^$|"},
		globs:   []string{"*", "**", "**", "a*", "*b", "*.x", "?", "[ab]", "[!a]", "a?x", "[]^\\\\a-]*", "[[:alpha:]][[:punct:]]?"},
		deepest: 5,
	}, false)
}

// Case, bytes that are not printable ASCII, great depth and a wildcard that
// matches .git can make a profile stricter, and never more lenient.
func TestProfileNeverAllowsMore(t *testing.T) {
	t.Parallel()
	check(t, generator{
		names:   []string{"a", "A", "é", "É", "e\u0301", "a\nb", "\xff", ".git", "秘"},
		globs:   []string{"*", "**", "**", "?", "??", ".*", "[!a]", "[à-ÿ]", "[A-Z]", "*é", "a[[:space:]]b"},
		deepest: 18,
	}, true)
}
