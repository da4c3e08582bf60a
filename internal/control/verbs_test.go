package control

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

func TestRequests(t *testing.T) {
	p := fixture.New(t, "echo old >a; echo old >gone")
	p.Step("echo new >a; rm gone")
	p.Step("echo new >b; echo new >c")
	directory, err := session.OpenDirectory(p.Session.State, session.Process{}, p.Notify)
	p.Check(err)
	served, err := directory.Named(p.Session.Name, "")
	p.Check(err)
	server := &Server{config: Config{Session: served}}

	for _, test := range []struct{ request, reply, host string }{
		{"LIST_COW", `"count":3`, "a:old gone:old"},
		{"COMMIT_GEN 9", "no such step", "a:old gone:old"},
		{"COMMIT []", `"committed":0`, "a:old gone:old"},
		{"COMMIT_GEN 1", `"committed":2`, "a:new"},
		{fmt.Sprintf("COMMIT [%q]", p.Path("b")), `"committed":1`, "a:new b:new"},
		{"DISCARD", `"ok":true`, "a:new b:new"},
		{"LIST_COW", `"count":0`, "a:new b:new"},
	} {
		reply, err := server.answer(test.request)
		encoded, _ := json.Marshal(reply)
		if got := fmt.Sprint(string(encoded), err); !strings.Contains(got, test.reply) {
			t.Errorf("%s gives %s, want %s", test.request, got, test.reply)
		}
		p.Want("the host after "+test.request, p.OnHost("echo $(grep -H . *)"), test.host+"\n")
	}
}
