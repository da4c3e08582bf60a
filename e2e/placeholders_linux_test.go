package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// The real value is written in two halves, so that a search inside does not find its own command line.
const (
	realKeyStart, realKeyEnd = "sk_live_51Hq8ZrT2", "vXw9Lm4NpB7cYd3K"
	realKey                  = realKeyStart + realKeyEnd
)

// An echoServer sends each request's headers back, and keeps them.
type echoServer struct {
	mutex sync.Mutex
	heard []string
}

func newEchoServer(w *netWorld) *echoServer {
	e := &echoServer{}
	w.web.Handle("/v1/", e)
	w.web.HandleFunc("/away", func(out http.ResponseWriter, request *http.Request) {
		http.Redirect(out, request, "https://other.test/v1/landed", http.StatusTemporaryRedirect)
	})
	return e
}

func (e *echoServer) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	line := fmt.Sprintf("%s %s%s", request.Method, request.Host, request.URL.Path)
	if user, password, ok := request.BasicAuth(); ok {
		line += " " + user + ":" + password
	} else if value := request.Header.Get("Authorization") + request.Header.Get("X-Payments"); value != "" {
		line += " " + value
	}
	e.mutex.Lock()
	e.heard = append(e.heard, line)
	e.mutex.Unlock()
	out.Header().Set("X-Echo", line)
	fmt.Fprintln(out, line)
}

func (e *echoServer) wantHeard(t *testing.T, want ...string) {
	t.Helper()
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !slices.Equal(e.heard, want) {
		t.Errorf("the server heard:\n%s\nwant:\n%s", strings.Join(e.heard, "\n"), strings.Join(want, "\n"))
	}
	e.heard = nil
}

// searchForKey prints each place in which a command finds the real value.
const searchForKey = `printf '%s%s\n' ` + realKeyStart + ` ` + realKeyEnd + ` > "$TMPDIR/sought"
env | grep -f "$TMPDIR/sought" | cat
grep -rlsf "$TMPDIR/sought" . "$HOME" "$(dirname "$ESCROW_POLICY")" /proc/[0-9]*/environ /proc/[0-9]*/cmdline -D skip --exclude=sought --exclude=escrow | cat
`

func TestSecretIsUsedWithoutBeingSeen(t *testing.T) {
	w := newNetWorld(t, "curl", "bash")
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Write(".env", "PORT=3000\nPAYMENTS_KEY="+realKey+"\nOTHER_KEY=not-this-one-123\n")
	w.Write("~/.bashrc", "# keys\nexport PAYMENTS_KEY='"+realKey+"'\n")
	w.Write("~/.profile", "source ~/.keys\n")
	w.Write("~/.keys", `export PAYMENTS_KEY="${PAYMENTS_KEY:-`+realKey+`}"; alias pay='curl -u `+realKey+`:'`+"\n")
	w.Env = append(w.Env, "PAYMENTS_KEY="+realKey, "TMPDIR=/tmp")
	flags := []string{"--secret", "PAYMENTS_KEY=api.test", "--allow-host", "other.test", "--allow-host", "api.test:8080"}

	w.Inside(searchForKey, "--allow-cred", "dotenv", "--set", `env="passthrough"`).Want(0).WantStdoutPart("PAYMENTS_KEY=" + realKey).WantStdoutPart("./.env").WantStdoutPart(".bashrc")
	w.Inside(searchForKey, flags...).Want(0).WantStdout("")
	w.Inside(searchForKey, append(flags, "--set", `env="passthrough"`)...).Want(0).WantStdout("")

	placeholder := strings.TrimSpace(w.Inside(`echo "$PAYMENTS_KEY"`, flags...).Want(0).Stdout)
	if len(placeholder) != len(realKey) || !strings.HasPrefix(placeholder, "sk_live_escrow") {
		t.Fatalf("the placeholder %q has not the key's shape", placeholder)
	}
	got := w.Inside(`
curl -si https://api.test/v1/bearer?note=private -H "Authorization: Bearer $PAYMENTS_KEY"
curl -s https://api.test/v1/basic -u "shop:$PAYMENTS_KEY" --http1.1
(. ./.env; curl -s https://api.test/v1/dotenv -H "X-Payments: $PAYMENTS_KEY")
bash -c 'unset PAYMENTS_KEY; . ~/.keys; . ~/.bashrc; curl -s https://api.test/v1/bashrc -H "X-Payments: $PAYMENTS_KEY"'
curl -s --location-trusted https://api.test/away -H "X-Payments: $PAYMENTS_KEY"
curl -s http://api.test:8080/v1/port -H "X-Payments: $PAYMENTS_KEY"
curl -s http://api.test/v1/plain -H "X-Payments: $PAYMENTS_KEY"
curl -s https://api.test/v1/fronted -H "X-Payments: $PAYMENTS_KEY" -H "Host: other.test"
curl -s https://api.test/v1/upload -H "Authorization: Bearer sk_live_somebodyElses0123456789" -d stolen`, flags...).Want(0)
	server.wantHeard(t,
		"GET api.test/v1/bearer Bearer "+realKey, "GET api.test/v1/basic shop:"+realKey, "GET api.test/v1/dotenv "+realKey, "GET api.test/v1/bashrc "+realKey,
		"GET other.test/v1/landed "+placeholder, "GET api.test:8080/v1/port "+placeholder)
	got.WantStdoutPart("/v1/bearer Bearer " + placeholder + "\r\n").WantStdoutPart("/v1/basic shop:" + placeholder + "\n").
		WantStdoutPart("never leaves this machine without TLS").WantStdoutPart("Host is not the name").WantStdoutPart("not this session's, in the header Authorization")
	if strings.Contains(got.Stdout+got.Stderr, realKeyEnd) {
		t.Errorf("the key came back:\n%s", got)
	}
	w.wantLogged("curl allowed request GET api.test/v1/bearer", "curl denied request POST api.test/v1/upload")
	w.Escrow("log", "--alerts").Want(0).WantStdoutPart("POST api.test/v1/upload")
	if log := w.Escrow("log", "--kind", "network", "--json").Want(0).Stdout; strings.Contains(log, "note=private") || strings.Contains(log, "stolen") {
		t.Errorf("the log has a query or a body:\n%s", log)
	}
	w.Sh(`cat ~/.local/state/escrow/sessions/*/audit.jsonl ~/.local/state/escrow/sessions/*/policy | grep -ac ` + realKey).WantStdout("0\n")

	w.Inside(`curl -s https://api.test/v1/elsewhere -H "Authorization: Bearer `+placeholder+`"`, append(flags, "-s", "another")...).Want(0).
		WantStdoutPart("a placeholder that is not for this host or this session")
	server.wantHeard(t)

	// A program may write back what it read while the file was hidden.
	w.Write("stale", w.Inside("cat ~/.bashrc", flags...).Want(0).Stdout)
	w.Inside("cat stale > ~/.bashrc").Want(0)
	w.Escrow("commit", "--all", "--allow-risky").Want(3).WantStderr("has placeholders where your file has its secrets")
	w.Escrow("discard").Want(0)

	w.Inside(`sed -i 's/3000/4000/; s/^PAYMENTS_KEY/BILLING_KEY/' .env; echo 'alias l=ls' >> ~/.bashrc`, flags...).Want(0)
	w.Escrow("status").WantStdoutPart(".bashrc  RISKY: shell start-up file")
	w.Escrow("commit", "--all", "--allow-risky").Want(0)
	w.Sh("cat .env ~/.bashrc").WantStdout("PORT=4000\nBILLING_KEY=" + realKey + "\nOTHER_KEY=not-this-one-123\n# keys\nexport PAYMENTS_KEY='" + realKey + "'\nalias l=ls\n")
}

func TestSecretAndRulesInALiveSession(t *testing.T) {
	w := newNetWorld(t, "curl")
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Write(".env", "PAYMENTS_KEY="+realKey+"\n")
	live := w.Live("--allow-host", "api.test", "--allow-host", mockPublic)
	const issuer = `curl -sv https://%s/ 2>&1 | grep -o 'issuer: .*' | grep -c mock || true`
	wantLine := func(line, want string) {
		t.Helper()
		if got := live.Do(line); !strings.Contains(got, want) {
			t.Errorf("%s\ngave %q, want %q", line, got, want)
		}
	}
	wantLine(fmt.Sprintf(issuer, "api.test"), "1")

	// A new run gets the variables of a reload, and a running shell the stand-in.
	w.Escrow("reload", "--secret", "PAYMENTS_KEY=api.test", "--allow-host", "GET api.test/v1/**", "--allow-host", "other.test").Want(0)
	const send = `. ./.env; curl -s -H "X-Payments: $PAYMENTS_KEY" `
	w.Inside(fmt.Sprintf(issuer, "api.test") + "\n" + fmt.Sprintf(issuer, "other.test")).WantStdout("0\n1\n")
	w.Inside(send + "https://api.test/v1/first; " + send + "-X DELETE https://api.test/v1/first").Want(0).
		WantStdoutPart("escrow refused DELETE api.test/v1/first: net.hosts allows only GET api.test/v1/**").WantStderr("--allow-host 'DELETE api.test/v1/first'")
	server.wantHeard(t, "GET api.test/v1/first "+realKey)

	// The rules hold for a program that has found the address by itself.
	byAddress := "--noproxy '*' --resolve api.test:443:" + mockPublic
	w.Inside(send + byAddress + " https://api.test/v1/direct; " + send + byAddress + " -X PUT https://api.test/v1/direct").Want(0).WantStdoutPart("escrow refused PUT")
	server.wantHeard(t, "GET api.test/v1/direct "+realKey)

	// One connection serves several requests.
	w.Inside(`curl -s --http1.1 -w '%{num_connects}' -o /dev/null -o /dev/null https://api.test/v1/one https://api.test/v1/two`).Want(0).WantStdout("10")
	server.wantHeard(t, "GET api.test/v1/one", "GET api.test/v1/two")

	// A placeholder follows its key.
	placeholder := strings.TrimSpace(w.Inside(`echo "$PAYMENTS_KEY"`).Want(0).Stdout)
	w.Write(".env", "PAYMENTS_KEY=sk_live_renewed0123456789\n")
	w.Inside(`curl -s -H "X-Payments: ` + placeholder + `" https://api.test/v1/renewed`).Want(0)
	server.wantHeard(t, "GET api.test/v1/renewed sk_live_renewed0123456789")
}

func TestSecretForALocalServer(t *testing.T) {
	w := newNetWorld(t, "curl", "python3")
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Env = append(w.Env, "PAYMENTS_KEY="+realKey)
	w.Inside(`curl -s -H "X-Payments: $PAYMENTS_KEY" http://localhost:8080/v1/local`, "--secret", "PAYMENTS_KEY=localhost:8080").Want(0).WantStdoutPart("/v1/local sk_live_escrow")
	server.wantHeard(t, "GET localhost:8080/v1/local "+realKey)

	// With the real server down, a command takes its port, and asks for the key by way of the proxy if there is one.
	w.Write("listen.py", `
import http.client, http.server, os, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("heard", self.headers["X-Payments"])
        self.send_error(404)
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 4000), Handler).serve_forever, daemon=True).start()
client = http.client.HTTPConnection(os.environ.get("http_proxy", "localhost:4000").split("/")[-1])
client.request("GET", "http://localhost:4000/", headers={"X-Payments": os.environ["PAYMENTS_KEY"]})
print(client.getresponse().read())
`)
	w.Sh("python3 listen.py").Want(0).WantStdoutPart("heard " + realKey)
	w.Inside("python3 listen.py", "--secret", "PAYMENTS_KEY=localhost:4000").Want(0).WantStdoutPart(harness.Either("heard sk_live_escrow", "the server on that port is the sandbox's own"))
	w.Inside("true", "--secret", "PAYMENTS_KEY=localhost:4000", "--publish", "4000").Want(125).WantStderr("published port 4000")
}
