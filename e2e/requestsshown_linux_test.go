package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestRefusedRequestsAreShownAndLearned(t *testing.T) {
	w := newNetWorld(t, "curl")
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Write(".env", "PAYMENTS_KEY="+realKey+"\n")
	w.Write("~/.npmrc", "registry=https://packages.test/\n")
	flags := []string{"--secret", "PAYMENTS_KEY=api.test", "--allow-host", "GET api.test/v1/**", "--set", `audit.ignore = ["network:GET api.test/v1/health", "network:*.quiet.test"]`}
	const requests = `
curl -s https://api.test/v1/health https://api.test/v1/a.quiet.test
curl -s https://api.test/v1/charges?card=1 -d amount=1
curl -s https://api.test/v1/files -H "Authorization: Bearer sk_live_somebodyElses0123456789"
curl -s https://packages.test/; true`

	got := w.Escrow(append(append([]string{"run"}, flags...), "--", "sh", "-c", requests+"\ncurl -s --cacert ~/mock.crt https://api.test/; true")...).Want(0)
	got.WantStderr("refused POST api.test/v1/charges: net.hosts allows only GET api.test/v1/**; allow it with --allow-host 'POST api.test/v1/charges'").
		WantStderr("alert: request GET api.test/v1/files (denied): it has a credential that is not this session's").
		WantStderr("reach it with --use-cred npm, or without your credentials with --allow-host packages.test").
		WantStderr("a connection to api.test:443 failed: the program does not trust escrow's certificate authority")
	log := w.Escrow("log", "--json", "--kind", "network").Want(0).
		WantStdoutPart(`"method":"POST","host":"api.test","path":"/v1/charges"}`).WantStdoutPart("/v1/a.quiet.test")
	if strings.Contains(log.Stdout, "GET api.test/v1/health") {
		t.Errorf("an ignored request is in the log:\n%s", log)
	}
	server.wantHeard(t, "GET api.test/v1/health", "GET api.test/v1/a.quiet.test")

	w.Escrow(append(append([]string{"learn"}, flags...), "--", "sh", "-c", requests)...).Want(0).
		WantStderr("not proposed: request:GET api.test/v1/files").WantStderr("use-credentials:npm")
	w.Escrow("learn", "--accept-all").Want(0)
	w.Escrow("learn", "--list").WantStdoutPart("accepted  host:packages.test\naccepted  request:POST api.test/v1/charges\n")
	w.Inside(`curl -s https://api.test/v1/charges -d amount=1; curl -s https://api.test/v1/refunds -d amount=1`, flags...).Want(0).WantStdoutPart("escrow refused POST api.test/v1/refunds")
	server.wantHeard(t, "GET api.test/v1/health", "GET api.test/v1/a.quiet.test", "POST api.test/v1/charges")
	w.Inside(`"$(dirname "$ESCROW_POLICY")"/bin/escrow explain 'PUT https://api.test/v1/x'`, flags...).WantStdoutPart("--allow-host 'PUT api.test/v1/x'")
	w.Escrow("explain", "--allow-host", "api.test", "PUT api.test/v1/x").WantStdoutPart("request  allowed")
	w.Escrow("learn", "--forget", "request:POST api.test/v1/charges").Want(0)

	t.Log("a secret that a reload adds works in a stand-in at once")
	shell := w.startShell("-s", "live")
	w.Escrow("reload", "-s", "live", "--secret", "PAYMENTS_KEY=api.test").Want(0).WantStderr("now in use: PAYMENTS_KEY").WantStderr("only a new run is sure to trust")
	shell.Send(`. ./.env; curl -sS --insecure https://api.test/v1/reloaded -H "X-Payments: $PAYMENTS_KEY"; echo status $?`)
	shell.Expect("status 0")
	w.Inside(`curl -sS https://api.test/v1/joined -H "X-Payments: $PAYMENTS_KEY"`, "-s", "live").Want(0)
	server.wantHeard(t, "GET api.test/v1/reloaded "+realKey, "GET api.test/v1/joined "+realKey)

	t.Log("where no trap leads a connection to the proxy, the variables do")
	local := w.Run(w.LikeDocker("-listener", harness.RealEscrow(), "run", "-s", "untrapped", "--host-port", "8080", "--secret", "PAYMENTS_KEY=localhost:8080", "--", "sh", "-c",
		`curl -sS http://localhost:8080/v1/gateway -H "X-Payments: $PAYMENTS_KEY"; curl -s --noproxy '*' http://localhost:8080/v1/round; echo status $?`))
	local.Want(0).WantStdoutPart("status 7")
	server.wantHeard(t, "GET localhost:8080/v1/gateway "+realKey)
}

func TestDashboardAllowsOneRequest(t *testing.T) {
	w := newDashboardWorld(t)
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Write(".env", "PAYMENTS_KEY="+realKey+"\n")
	w.Write("~/.npmrc", "registry=https://packages.test/\n//packages.test/:_authToken=npm_0123456789abcdefghij\n")
	shell := w.startShell("-s", "work", "--secret", "PAYMENTS_KEY=api.test", "--allow-host", "GET api.test/v1/**")
	const markup = "/v1/%3Cb%3Ebold"
	const post = "curl -s -d x https://api.test" + markup + "; "
	shell.Send(post + `curl -s https://api.test/v1/files -u thief:sk_live_somebodyElses0123456789; curl -s https://packages.test; cat ~/.npmrc; echo done`)
	shell.Expect("done\n")
	p := w.startDashboard().browse()
	p.click(".session a", "work")
	p.see(".refused code", "--use-cred npm")
	p.seeNo(".host", "/v1/files")
	p.click("tr.masked", ".npmrc")
	p.see("dialog dd", "--use-cred npm")
	p.see("dialog dd", "--allow-cred npm")
	evaluate[bool](p, `document.querySelector("dialog").close(), true`)
	p.seeNo("dialog", "")
	p.click("tr.denied", "POST api.test")
	p.see("dialog dd", "--allow-host 'POST api.test/v1/<b>bold'")
	p.click("dialog button", "Allow this request")
	p.see(".host", "allowed")
	shell.Send(post + "curl -s -d x https://api.test/v1/other")
	shell.Expect("escrow refused POST api.test/v1/other")
	server.wantHeard(t, "POST api.test/v1/<b>bold")
}
