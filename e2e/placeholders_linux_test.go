package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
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
env | grep -f "$TMPDIR/sought"
grep -rlsf "$TMPDIR/sought" . "$HOME" "$(dirname "$ESCROW_POLICY")" /proc/[0-9]*/environ /proc/[0-9]*/cmdline -D skip --exclude=sought --exclude=escrow | cat
`

func TestSecretIsUsedWithoutBeingSeen(t *testing.T) {
	w := newNetWorld(t, "curl", "git", "bash")
	if w == nil {
		return
	}
	server := newEchoServer(w)
	w.Write(".env", "PORT=3000\nPAYMENTS_KEY="+realKey+"\nOTHER_KEY=not-this-one-123\n")
	w.Write("~/.bashrc", "# keys\nexport PAYMENTS_KEY='"+realKey+"'\n")
	w.InitGit()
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
bash -c '. ~/.bashrc; curl -s https://api.test/v1/bashrc -H "X-Payments: $PAYMENTS_KEY"'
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
	w.Sh(`! grep -rlsD skip -e ` + realKeyEnd + ` -e note=private -e stolen ~/.local/state/escrow --include=audit.jsonl --include=policy | xargs -r grep -h '"network"\|` + realKeyEnd + `' | grep -e ` + realKeyEnd + ` -e note=private -e stolen`).Want(0)

	w.Inside(`curl -s https://api.test/v1/elsewhere -H "Authorization: Bearer `+placeholder+`"`, append(flags, "-s", "another")...).Want(0).
		WantStdoutPart("a placeholder that is not for this host or this session")
	server.wantHeard(t)

	w.Inside(`sed -i 's/3000/4000/; s/^PAYMENTS_KEY/BILLING_KEY/' .env; echo 'alias l=ls' >> ~/.bashrc`, flags...).Want(0)
	w.Escrow("commit", "--all", "--allow-risky").Want(0)
	w.Sh("cat .env ~/.bashrc").WantStdout("PORT=4000\nBILLING_KEY=" + realKey + "\nOTHER_KEY=not-this-one-123\n# keys\nexport PAYMENTS_KEY='" + realKey + "'\nalias l=ls\n")
}
