package policy

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func fuzzPlace() *pathContext {
	return &pathContext{root: "/nowhere/app", cwd: "/nowhere/app", home: "/nowhere", resolver: resolver{}}
}

// checkRules holds what parsed to the form that matching relies on.
func checkRules(t *testing.T, rules []Rule) {
	t.Helper()
	p := &Policy{Root: "/nowhere/app", Rules: rules}
	p.index = newIndex(p)
	for _, r := range rules {
		if !strings.HasPrefix(r.Pattern, "/") && !r.Floating() {
			t.Fatalf("%q became %q", r.Text, r.Pattern)
		}
		target := Target{r.Prefix(), r.DirsOnly}
		if r.Verb == VerbDeny && r.List == NoList && r.Matches(target) && p.Decide(OpRead, target).Decision != Denied {
			t.Fatalf("%q matches %q and does not deny it", r.Text, target.Path)
		}
	}
}

func FuzzPolicyFile(f *testing.F) {
	for _, name := range Builtins() {
		content, _ := Builtin(name)
		f.Add(content)
	}
	f.Add("rules = ['deny:**/[a-z]*.pem', 'deny:~/a\\*/../b']\n[mcp.a]\ntools.allow = ['/a.*/']")
	f.Fuzz(func(t *testing.T, content string) {
		parsed, err := fuzzPlace().parseLayer("f", content, false)
		if err == nil {
			checkRules(t, parsed.rules)
		} else if !strings.HasPrefix(err.Error(), "f:") {
			t.Fatalf("an error without a line: %v", err)
		}
	})
}

func FuzzLineFormats(f *testing.F) {
	f.Add([]byte("*.log\n!/a/**/[b-c]\\ \n"))
	f.Add([]byte("[read]\r\n/a/*\r\n"))
	f.Add([]byte("\xff\xfea\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		content, err := decodeText("f", data)
		if err != nil {
			return
		}
		if rules, err := parseIgnore("f", content, "/nowhere/app", ProjectList); err == nil {
			checkRules(t, rules)
		}
		if parsed, err := fuzzPlace().parseWhitelist("f", content); err == nil {
			checkRules(t, parsed.rules)
		}
		if rule, err := fuzzPlace().denyFlagRule(content); err == nil {
			checkRules(t, []Rule{rule})
		}
	})
}

func FuzzMatch(f *testing.F) {
	f.Add("a*b?c", "axxbyc")
	f.Add(`*\[é`, "x[é")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		got := matcher{}.matchName(pattern, name)
		if !(matcher{}).matchName(Quote(name), name) {
			t.Fatalf("%q does not match itself", name)
		}
		// The standard library spells classes differently, and can split a character.
		both := pattern + name
		if want, err := path.Match(pattern, name); err == nil && !strings.ContainsAny(both, "[/") && utf8.RuneCountInString(both) == len(both) && got != want {
			t.Fatalf("%q on %q: got %v, want %v", pattern, name, got, want)
		}
	})
}

func FuzzDecode(f *testing.F) {
	data := (&Policy{Rules: []Rule{{Verb: VerbDeny, Pattern: "**/a*"}}, MCP: map[string]Server{"a": {}}}).Encode()
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Decode(data)
		if err != nil {
			return
		}
		again := p.Encode()
		q, err := Decode(again)
		if target := (Target{Path: "/a/b"}); err != nil || q.Decide(OpWrite, target) != p.Decide(OpWrite, target) {
			t.Fatalf("a second round trip differs: %v", err)
		}
	})
}
