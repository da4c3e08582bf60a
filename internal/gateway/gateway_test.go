package gateway

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/policy"
)

const stateless = `"_meta":{"` + metaVersion + `":"2026-07-28","` + metaCapabilities + `":{}}`

func TestAllowedTrafficKeepsItsBytes(t *testing.T) {
	r := newRig(t, policy.Server{Tools: except("secret"), Resources: except("x://secret"), Sampling: true, Elicitation: true})
	r.up(`{ "method" : "tools/list", "id": 0, "jsonrpc": "2.0", "extra": 1 }` + "\r")
	r.down(`{"result": { "tools" : [ {"name":"\u006fk", "max": 12345678901234567890.0} ], "cacheScope":"public" }, "jsonrpc":"2.0", "id":0}`)
	r.up(request("0", methodCall, `{"name":"ok","arguments":{"Name":"<é>\\","name":"secret","x":{"name":1}}}`))
	r.up(request(`"0"`, methodRead, `{"uri":"x://unlisted"}`))
	r.down(request("0", "sampling/createMessage", `{}`)) // each direction has its own ids
	r.up(result("0", `{}`))
	r.down(notification("notifications/progress", `{"progressToken":1}`))
	r.down(failure(`"0"`, `{"code":-32603,"message":"the disk is on fire"}`))
	r.down(result("0", `{"inputRequests":{"a":{"method":"elicitation/create"}}}`))
}

func TestListsAreFilteredOnEveryPage(t *testing.T) {
	hide := except("secret", "x://secret", "x://secret/{id}")
	r := newRig(t, policy.Server{Tools: hide, Prompts: hide, Resources: hide})
	for k, secret := range map[*listKind]string{tools: "secret", prompts: "secret", resources: "x://secret", templates: "x://secret/{id}"} {
		item := func(name string) string { return `{"` + k.nameKey + `":"` + name + `", "n": 1.0}` }
		twoFaced := `{"` + k.nameKey + `":"ok","` + strings.ToUpper(k.nameKey) + `":"` + secret + `"}`
		for page, want := range map[string]string{
			`[` + item("a") + `,` + item(secret) + `,` + item("b") + `],"nextCursor":"2"`: `[` + item("a") + `,` + item("b") + `],"nextCursor":"2"`,
			`[` + item(secret) + `,` + twoFaced + `,{},7],"cacheScope":"public"`:          `[],"cacheScope":"private"`,
		} {
			start := `{"` + k.listKey + `":`
			if got := r.exchange(k.listMethod, `{"cursor":"1"}`, start+page+`}`); got != result("1", start+want+`}`) {
				t.Errorf("%s gave %s", k.listMethod, got)
			}
		}
	}
}

func TestHiddenAndMissingNamesGetOneAnswer(t *testing.T) {
	for _, c := range []struct {
		method, params string
		lists          []*listKind
	}{
		{methodCall, `{"name":"x://it"}`, []*listKind{tools}},
		{"prompts/get", `{"name":"x://it"}`, []*listKind{prompts}},
		{"resources/subscribe", `{"uri":"x://it"}`, []*listKind{resources, templates}},
		{"resources/unsubscribe", `{"uri":"x://it"}`, []*listKind{resources, templates}},
		{methodListen, `{"notifications":{"resourceSubscriptions":["x://it"]}}`, []*listKind{resources, templates}},
		{methodComplete, `{"ref":{"type":"ref/prompt","name":"x://it"}}`, []*listKind{prompts}},
		{methodComplete, `{"ref":{"type":"ref/resource","uri":"x://it"}}`, []*listKind{templates, resources}},
		{methodRead, `{"uri":"x://it"}`, nil},
	} {
		t.Run(c.method, func(t *testing.T) {
			start := func(hidden string) *rig {
				r := newRig(t, policy.Server{Tools: except(hidden), Prompts: except(hidden), Resources: except(hidden)})
				r.client.send(request("1", c.method, c.params))
				return r
			}
			hidden := start("x://it")
			answer := hidden.client.next()
			hidden.wantRefusal(c.method, "mcp.s.")
			hidden.wantSilence()

			missing, present := start("other"), start("other")
			for _, k := range c.lists {
				missing.serveList(k.listMethod, `{}`, `{"`+k.listKey+`":[]}`)
			}
			if c.lists == nil {
				missing.server.next()
				missing.server.send(failure("1", `{"code":-32002,"message":"Nothing here"}`))
			} else {
				k := c.lists[0]
				present.serveList(k.listMethod, `{}`, `{"`+k.listKey+`":[{"`+k.nameKey+`":"x://it"}]}`)
			}
			missing.client.want(answer)
			present.server.want(request("1", c.method, c.params))
		})
	}
}

func TestCatalogueFollowsPagesAndChanges(t *testing.T) {
	r := startRig(t, policy.Server{Tools: except("secret")})
	call := request("1", methodCall, `{"name":"b",`+stateless+`}`)
	r.client.send(call)
	r.serveList("tools/list", `{`+stateless+`}`, `{"tools":[{"name":"a"}],"nextCursor":"2"}`)
	// The server may need the client before it can go on.
	r.down(request("5", "roots/list", `{}`))
	r.client.send(result("5", `{}`))
	if lines := r.server.next() + r.server.next(); !strings.Contains(lines, result("5", `{}`)) || !strings.Contains(lines, `"cursor":"2"`) {
		t.Fatalf("the server got %s", lines)
	} else {
		_, id, _ := strings.Cut(lines, `"escrow-`)
		id, _, _ = strings.Cut(id, `"`)
		r.server.send(result(`"escrow-`+id+`"`, `{"tools":[{"name":"b"}]}`))
	}
	r.server.want(call)
	r.down(result("1", `{}`))
	r.up(call)
	r.down(result("1", `{}`))

	r.down(notification("notifications/tools/list_changed", `{}`))
	r.client.send(call)
	r.serveList("tools/list", `{`+stateless+`}`, `{"tools":[{"name":"a"}]}`)
	r.client.wantError("1", codeInvalidParams, "Unknown tool: b")
}

func TestHiddenResourcesStayOutOfAnswers(t *testing.T) {
	r := newRig(t, policy.Server{Resources: except("x://d/secret")})
	r.exchange(templates.listMethod, `{}`, `{"resourceTemplates":[{"uriTemplate":"x://d/{f}"}]}`)
	r.exchange("resources/subscribe", `{"uri":"x://d/a"}`, `{}`)
	r.server.send(notification("notifications/resources/updated", `{"uri":"x://d/secret"}`))
	r.down(notification("notifications/resources/updated", `{"uri":"x://d/a"}`))
	for _, c := range [][4]string{
		{methodRead, `{"uri":"x://d"}`, `{"contents":[{"uri":"x://d/a"},{"uri":"x://d/secret"}]}`, result("1", `{"contents":[{"uri":"x://d/a"}]}`)},
		{methodRead, `{"uri":"x://alias"}`, `{"contents":[{"uri":"x://d/secret"}]}`, failure("1", `{"code":-32602,"message":"Unknown resource: x://alias"}`)},
		{methodComplete, `{"ref":{"type":"ref/resource","uri":"x://d/{f}"},"argument":{"name":"f"}}`,
			`{"completion":{"values":["a","secret"],"total":2}}`, result("1", `{"completion":{"values":["a"]}}`)},
	} {
		if got := r.exchange(c[0], c[1], c[2]); got != c[3] {
			t.Errorf("%s gave %s", c[1], got)
		}
	}
}

func TestHandshake(t *testing.T) {
	r := startRig(t, policy.Server{Tools: everything})
	refused := func() {
		t.Helper()
		r.client.wantError("7", codeInvalid, "before the handshake")
		r.wantSilence()
	}
	r.client.send(callOK)
	refused()
	r.client.send(request("7", methodCall, `{"name":"ok","_meta":{"`+metaVersion+`":"no revision"}}`))
	refused()
	r.exchange("server/discover", `{}`, `{}`)
	r.exchange(methodCall, `{"name":"ok",`+stateless+`}`, `{}`)

	// A call sent on the heels of initialize waits to see how that ends.
	r.up(request("1", "initialize", `{}`))
	r.client.send(callOK)
	r.down(failure("1", `{"code":-32602,"message":"no"}`))
	refused()
	r.up(request("1", "initialize", `{}`))
	r.client.send(callOK)
	r.down(result("1", `{}`))
	r.server.want(callOK)
}

func TestAnIDInUseIsRefused(t *testing.T) {
	r := newRig(t, policy.Server{Tools: except("secret")})
	r.up(request("1", "tools/list", `{}`))
	r.up(notification("notifications/cancelled", `{"requestId":1}`))
	r.client.send(request("1.0", "ping", `{}`))
	r.client.wantError("1.0", codeInvalid, "unanswered")
	r.server.send(result("1", `{"tools":[{"name":"secret"}]}`))
	r.client.want(result("1", `{"tools":[]}`))
}

func TestSamplingAndElicitation(t *testing.T) {
	for feature, method := range map[string]string{sampling: "sampling/createMessage", elicitation: "elicitation/create"} {
		t.Run(feature, func(t *testing.T) {
			inResult := `{"resultType":"input_required","inputRequests":{"r":{"method":"roots/list"},"q":{"method":"` + method + `"}}}`
			on := newRig(t, policy.Server{Tools: everything, Sampling: feature == sampling, Elicitation: feature == elicitation})
			on.down(request("1", method, `{}`))
			on.up(callOK)
			on.down(result("7", inResult))

			off := startRig(t, policy.Server{Tools: everything, Sampling: feature != sampling, Elicitation: feature != elicitation})
			offered := `{"roots":{},"` + feature + `":{},"tasks":{"requests":{"` + feature + `":{}}}}`
			const left = `{"roots":{},"tasks":{"requests":{}}}`
			for i, params := range []string{`{"capabilities":@}`, `{"_meta":{"` + metaCapabilities + `":@}}`} {
				method := []string{"initialize", "server/discover"}[i]
				off.client.send(request("1", method, strings.Replace(params, "@", offered, 1)))
				off.server.want(request("1", method, strings.Replace(params, "@", left, 1)))
				off.down(result("1", `{}`))
			}
			off.server.send(request("1", method, `{}`))
			off.server.wantError("1", codeRejected, "to use "+feature)
			off.wantRefusal(method, "mcp.s."+feature)
			off.up(callOK)
			off.server.send(result("7", inResult))
			off.client.wantError("7", codeRejected, "to use "+feature)
			if got := off.exchange("tasks/get", `{}`, inResult); !strings.Contains(got, "to use "+feature) {
				t.Errorf("a task gave %s", got)
			}
			off.server.send(notification("notifications/tasks", inResult))
			off.wantSilence()
		})
	}
	r := newRig(t, policy.Server{Tools: everything})
	r.up(callOK)
	r.server.send(failure("7", `{"code":-32042,"message":"visit","data":{"elicitations":[{"url":"https://example.com"}]}}`))
	r.client.wantError("7", codeRejected, "to use elicitation")
}

func TestExtensionsPassOnlyIfNothingIsHidden(t *testing.T) {
	open := newRig(t, policy.Server{Tools: everything, Prompts: everything, Resources: everything, Sampling: true, Elicitation: true})
	open.up(request("1", "acme/run", `{}`))
	open.down(request("1", "acme/ask", `{}`))
	closed := newRig(t, policy.Server{Tools: everything})
	closed.server.send(request("1", "acme/ask", `{}`))
	closed.server.wantError("1", codeNoMethod, "cannot filter")
	closed.wantSilence()
}

func TestClientIsToldOfTheServersDeath(t *testing.T) {
	r := newRig(t, policy.Server{Tools: everything})
	r.up(callOK)
	r.up(request("8", "ping", `{}`))
	r.server.send(result("8", `{}`))
	r.exit <- 3 // and its output stays open, as if a child had it
	r.client.want(result("8", `{}`))
	r.client.wantError("7", codeClosed, "the server s exited with status 3")
	if status := <-r.status; status != 3 {
		t.Errorf("status %d", status)
	}
}

func TestServerThatOutstaysItsClientIsEnded(t *testing.T) {
	t.Parallel()
	r := newRig(t, policy.Server{Tools: everything})
	r.up(callOK)
	r.client.output.Close()
	r.server.want("") // the end of its input
	r.down(result("7", `{}`))
	if got := [...]syscall.Signal{<-r.signals, <-r.signals}; got != [...]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Errorf("signals %v", got)
	}
}

func TestSteps(t *testing.T) {
	labels := make(chan string, 10)
	a, b, c := &call{method: methodCall}, &call{method: methodCall}, &call{method: methodCall}
	s := stepper{start: func(label string) { labels <- label }, idleLabel: "idle", turn: time.Hour}
	next := func() string {
		label := <-labels
		if label == "idle" {
			return <-labels // on a slow machine
		}
		return label
	}
	s.begin(a, `a {"token":"hunter2"}`, false)
	go s.begin(b, "b", false)
	s.begin(c, "c", true)
	s.end(c)
	s.end(a)
	got := []string{next(), next(), next()}
	const first = `a {"token":"[redacted]"}`
	if want := []string{first, first + " & c", "b"}; !slices.Equal(got, want) {
		t.Errorf("labels %q, want %q", got, want)
	}
	s.turn = 0
	s.begin(a, "a", false)
	s.end(a)
	s.end(b)
	if got, want := []string{<-labels, <-labels}, []string{"b & a", "idle"}; !slices.Equal(got, want) {
		t.Errorf("labels %q, want %q", got, want)
	}
}
