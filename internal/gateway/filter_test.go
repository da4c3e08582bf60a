package gateway

import (
	"testing"

	"github.com/escrow/escrow/internal/policy"
)

func TestHiding(t *testing.T) {
	table := policy.Server{
		Tools: policy.Filter{Allow: []string{"/get|get_.*|list/", "a.b", `/\Qx.y/`}, Deny: []string{"get_secret"}},
		Resources: policy.Filter{
			Allow: []string{"/file:.*/", "/(?i)demo:.*/", "user://{id}/name", "doc://{+path}", "find://all{?q}"},
			Deny:  []string{"file:///etc/key", "file:///my%20key", "demo://host/secret", "demo://host/keys/{id}"},
		},
	}
	rules, err := Compile("s", table)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		k             *listKind
		shown, hidden []string
	}{
		{tools, []string{"get", "get_a", "list", "a.b", "x.y"}, []string{"get_secret", "forget_a", "lists", "list\n", "axb", "GET", ""}},
		{prompts, nil, []string{"get"}},
		{templates, []string{"user://{id}/name", "demo://host/{id}"}, []string{"demo://host/keys/{id}", "user://{id}/mail"}},
		{resources,
			[]string{"file:///etc/keys", "file:///a..b", "file:///100%", "user://7/name", "doc://a/b", "find://all", "find://all?q=1"},
			[]string{
				"user://7/8/name", "user://7/mail", "demo://host/keys/1", "file:///my key", "file:///%6dy%20key", "doc://a/../../b", "doc://a/%2e%2E/b",
				"file:///etc/key", "file:///etc/./key", "file:///etc//key", "file:///etc/key/", "file:///etc/%6bey", "file:///etc/key?x", "file:///etc/key#x",
				`file:///etc\key`, "file://localhost/etc/key", "file:/etc/key", "file:///etc/k\tey", "file:///etc/key ", "file:///etc/key%00",
				"DEMO://host/secret", "demo://HOST/secret",
			}},
	} {
		for _, name := range c.shown {
			if rule := rules.hidingRule(c.k, name); rule != "" {
				t.Errorf("%s: %q is hidden", c.k.listKey, name)
			}
		}
		for _, name := range c.hidden {
			if rules.hidingRule(c.k, name) == "" {
				t.Errorf("%s: %q is shown", c.k.listKey, name)
			}
		}
	}
}

func TestEveryTableMustAllow(t *testing.T) {
	rules, err := Compile("s", policy.Server{Tools: except("a"), Sampling: true, Source: "one"}, policy.Server{Tools: except("b"), Source: "two"})
	if err != nil {
		t.Fatal(err)
	}
	got := [...]string{rules.hidingRule(tools, "a"), rules.hidingRule(tools, "b"), rules.hidingRule(tools, "c"), rules.forbiddingRule(sampling)}
	if want := [...]string{"mcp.s.tools (one)", "mcp.s.tools (two)", "", "mcp.s.sampling (two)"}; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
