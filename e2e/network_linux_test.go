package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
)

func TestNetworkClientsNeedNoConfiguration(t *testing.T) {
	w := newNetWorld(t, "curl", "node", "python3", "bash")
	if w == nil {
		return
	}
	for _, client := range []string{
		`curl -sS https://api.test/`,
		`curl -sS -4 http://api.test/`,
		`node -e 'fetch("https://api.test/").then(r => r.text()).then(t => process.stdout.write(t))'`,
		`node -e 'require("dns").resolve4("api.test", (e, a) => require("http").get({host: a[0], headers: {host: "api.test"}}, r => r.pipe(process.stdout)))'`,
		`python3 -c 'import urllib.request as u; print(u.urlopen("https://api.test/").read().decode(), end="")'`,
		`bash -c 'exec 3<>/dev/tcp/api.test/80; printf "GET / HTTP/1.0\r\nHost: api.test\r\n\r\n" >&3; tail -n1 <&3'`,
	} {
		if harness.InCopy() && (strings.HasPrefix(client, "node") || strings.HasPrefix(client, "bash")) {
			continue // these look names up themselves, and ignore the proxy
		}
		w.Inside(client, "--allow-host", "api.test").Want(0).WantStdout("hello api.test\n")
	}
	w.Inside("curl -sS wiki.lan", "--allow-host", "wiki.lan").WantStdout("hello wiki.lan\n")
	w.Inside("curl -sS 'http://["+mockPublic6+"]:8080'", "--net", "ports:8080").WantStdout("hello [" + mockPublic6 + "]:8080\n")
	w.Inside("curl -sS private.test:8080 localhost:8080", "--net", "allow").WantStdout("hello private.test:8080\nhello localhost:8080\n")
	w.wantLogged("curl allowed connect api.test:443")
	w.wantLogged(harness.Either([]string{"curl allowed lookup api.test", "bash allowed connect api.test:80"}, nil)...)
	w.Inside("env | grep -ci ^https_proxy= || true", "--allow-host", "api.test").WantStdout(harness.Either("0\n", "2\n"))
	// With the network open, even a program that ignores a proxy gets through.
	w.Inside("curl -sS --noproxy '*' https://api.test/", "--net", "allow").WantStdout("hello api.test\n")
}

func TestNetworkGitCloneAndNpmInstall(t *testing.T) {
	w := newNetWorld(t, "git", "npm", "node")
	if w == nil {
		return
	}
	served := w.Work + "/served"
	w.Write(served+"/package/package.json", `{"name": "greeting", "version": "1.0.0"}`)
	w.Write(served+"/package/index.js", `console.log("from the mock")`)
	w.Write(served+"/greeting", `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
		{"name": "greeting", "version": "1.0.0", "dist": {"tarball": "https://api.test/js/greeting.tgz"}}}}`)
	w.Sh("cd " + served + "; tar czf greeting.tgz package; cd package; git init -q; git add -A; git commit -qm first").Want(0)
	git, err := exec.LookPath("git")
	w.must(err)
	w.web.Handle("/git/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + served, "GIT_HTTP_EXPORT_ALL=1"}})
	w.web.Handle("/js/", http.StripPrefix("/js", http.FileServer(http.Dir(served))))
	w.Write("package.json", "{}")
	const clone = "git clone -q https://api.test/git/package cloned; node cloned"

	w.Inside(clone).Want(128).WantStderr(harness.Either("Could not resolve host", "403")).WantStderr("--allow-host api.test")
	w.Inside(clone+"; npm install --no-offline --fetch-retries 0 --cafile ~/mock.crt --registry https://api.test/js greeting >&2; node node_modules/greeting",
		"--allow-host", "api.test").Want(0).WantStdout("from the mock\nfrom the mock\n")
	if w.Exists("cloned") || w.Exists("node_modules") {
		t.Error("what was downloaded reached the host")
	}
}

func TestNetworkRefusals(t *testing.T) {
	w := newNetWorld(t, "curl", "python3")
	if w == nil {
		return
	}
	policy := []string{"--allow-host", "api.test", "--allow-host", "*.docs.test", "--set", "net.deny = ['secret.docs.test']"}
	const unresolved, unconnected, httpError, noHandshake = 6, 7, 22, 35 // curl's statuses
	for _, c := range []struct {
		request       string
		status        int
		summary, logs string
	}{
		{"other.test", unresolved, "--allow-host other.test", "lookup other.test"},
		{"secret.docs.test", unresolved, "secret.docs.test", "lookup secret.docs.test"},
		{"wiki.lan", unresolved, "--allow-host wiki.lan", "lookup wiki.lan"},
		{"private.docs.test", unresolved, "--allow-host private.docs.test", "lookup private.docs.test"},
		{"api.test:8080", unconnected, "--allow-host api.test:8080", "connect api.test:8080"},
		{mockPublic, unconnected, "--allow-host " + mockPublic, "connect " + mockPublic + ":80"},
		{"'http://[" + mockPublic6 + "]'", unconnected, "--allow-host " + mockPublic6, "connect [" + mockPublic6 + "]:80"},
		{"127.0.0.1:8080", unconnected, "--host-port 8080", "connect 127.0.0.1:8080"},
		{"--connect-to ::api.test: https://other.test", noHandshake, "--allow-host other.test", "tls other.test:443"},
	} {
		if harness.InCopy() && c.status != noHandshake && !strings.HasPrefix(c.request, "127.") {
			// The proxy refuses, and does so at the connection.
			if name, lookup := strings.CutPrefix(c.logs, "lookup "); lookup {
				c.logs = "connect " + name + ":80"
			} else if !strings.HasPrefix(c.request, "api.") {
				w.Inside("curl -sS --noproxy '*' "+c.request, policy...).Want(unconnected).WantStderr(c.summary)
			}
			c.status = httpError
		}
		w.Inside("curl -sSf "+c.request, policy...).Want(c.status).WantStdout("").WantStderr(c.summary)
		w.wantLogged("curl denied " + c.logs)
		if c.request != "private.docs.test" && w.lookedUp(c.request) {
			t.Errorf("%s was looked up outside", c.request)
		}
		w.Sh("curl -sSf " + c.request).Want(0)
	}

	// A lookup does not say which port is wanted.
	w.Inside("curl -sSf other.test:8080", policy...).WantStderr(harness.Either("--allow-host other.test (add :PORT", "--allow-host other.test:8080"))

	const datagram = `python3 -c 'import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.connect(("` + mockPrivate + `", 9))'`
	w.Sh(datagram).Want(0)
	if harness.InCopy() {
		w.Inside(datagram, "--net", "ports:9").Want(1).WantStderr("Permission denied")
		return
	}
	w.Inside(datagram, "--net", "allow").Want(1).WantStderr("Network is unreachable")
	if log := w.Escrow("log", "--denied", "--format", "pipe").Stdout; !strings.Contains(log, "|udp|"+mockPrivate+":9\n") {
		t.Errorf("UDP is not in the log:\n%s", log)
	}
}

func TestNetworkHostPortsAndPublish(t *testing.T) {
	w := newNetWorld(t, "curl", "python3")
	if w == nil {
		return
	}
	w.Inside("curl -sS localhost:8080; curl -sS localhost:80", "--host-port", "8080").Want(7).WantStdout("hello localhost:8080\n")

	harness.NeedRealPaths(t, "with no listener, nothing can listen")
	// The server takes a port that was just dialled outside, and the outside stays in reach.
	w.Write("index.html", "from inside\n")
	server := w.Start(w.Command("escrow", "run", "--publish", "3000", "--allow-host", "api.test:8080", "--", "sh", "-ec", `
		curl -sS api.test:8080
		for port in 3000 3001 8080; do
			python3 -m http.server $port >/dev/null 2>&1 &
			until curl -s localhost:$port; do sleep 0.05; done
		done
		curl -sS api.test:8080; echo ready; read line`))
	if got := server.Expect("ready"); got != "hello api.test:8080\n"+strings.Repeat("from inside\n", 3)+"hello api.test:8080\n" {
		t.Errorf("inside: %q", got)
	}
	w.Sh("curl -sS localhost:3000").WantStdout("from inside\n")
	w.Sh("curl -sS localhost:3001").Want(7)
	w.Sh("curl -sS " + mockPublic + ":3000").Want(7)
	w.Inside("true", "-s", "second", "--publish", "3000").Want(125).WantStderr("port 3000")
	server.Send("done")
	server.Wait().Want(0)
	if _, err := net.Dial("tcp", "127.0.0.1:3000"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("after the run, the published port gives %v", err)
	}
}

func TestNetworkSSH(t *testing.T) {
	w := newNetWorld(t, "ssh", "ssh-agent", "ssh-add")
	if w == nil {
		return
	}
	go func(listener net.Listener) {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "SSH-2.0-mock\r\n")
			_, _ = conn.Read(make([]byte, 256))
			conn.Close()
		}
	}(w.listen("tcp", ":22"))
	server := harness.Either("api.test", mockPublic) // ssh ignores the proxy
	w.Inside("ssh -v -o BatchMode=yes "+server, "--allow-host", server+":22").WantStderr("remote software version mock")

	socket := w.Path("~/agent.sock")
	w.Start(w.Command("ssh-agent", "-D", "-a", socket))
	w.Await("the agent", func() bool { return w.Exists(socket) })
	list := "SSH_AUTH_SOCK=" + socket + " ssh-add -l"
	w.Inside(list).Want(2).WantStderr("Error connecting to agent")
	w.Env = append(w.Env, "SSH_AUTH_SOCK="+socket)
	w.Inside("echo ${SSH_AUTH_SOCK-removed}").WantStdout("removed\n")
	w.Env = append(w.Env, "AWS_SECRET_ACCESS_KEY="+w.Path("~/made-up"))
	w.Inside("echo ${AWS_SECRET_ACCESS_KEY-removed}", "--rule", "socket:~/*").WantStdout("removed\n")
	w.Inside("ssh-add -l", "--rule", "socket:"+socket).WantStdout("The agent has no identities.\n")
}

func TestNetworkBehindAProxy(t *testing.T) {
	w := newNetWorld(t, "curl")
	if w == nil {
		return
	}
	w.serveHTTP(w.listen("tcp", mockPrivate+":3128"), http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		request.Header.Set("Authorization", request.Header.Get("Proxy-Authorization"))
		if _, password, _ := request.BasicAuth(); password != "hunter2" {
			out.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		server, err := net.Dial("tcp", mockPublic+":443")
		client, _, hijackErr := http.NewResponseController(out).Hijack()
		if err != nil || hijackErr != nil {
			t.Error(err, hijackErr)
			return
		}
		defer client.Close()
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(client, server) //nolint:errcheck // curl reports a failure
		_, _ = io.Copy(server, client)
	}))
	// Only the proxy knows this name.
	const request = "curl -sSk https://far.example/"
	w.Inside(request, "--allow-host", "far.example").Want(harness.Either(6, 56))

	w.Env = append(w.Env, "HTTPS_PROXY=https://"+mockPrivate+":3128")
	w.Inside("true", "--net", "ports:443").Want(0).WantStderr("https:// proxies are not supported")
	if said := w.Inside("true").Want(0).Stderr; strings.Contains(said, "proxy") {
		t.Errorf("a run without a network speaks of the proxy:\n%s", said)
	}

	w.Env = append(w.Env, "HTTPS_PROXY=http://me:wrong@"+mockPrivate+":3128")
	w.Inside(request, "--allow-host", "far.example").WantStdout("").WantStderr("407")

	w.Env = append(w.Env, "HTTPS_PROXY=http://me:hunter2@"+mockPrivate+":3128")
	w.Inside(request, "--allow-host", "far.example").Want(0).WantStdout("hello far.example\n")
	seen := w.Inside("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true", "--set", "env = 'passthrough'").Stdout + w.Escrow("log").Stdout
	if strings.Contains(seen, "hunter2") || !strings.Contains(seen, "PATH=") {
		t.Errorf("the password is within reach, or nothing was seen:\n%s", seen)
	}
}

func TestNetworkReload(t *testing.T) {
	w := newNetWorld(t, "curl")
	if w == nil {
		return
	}
	w.web.HandleFunc("/stream", func(out http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(out, "streaming\n")
		_ = http.NewResponseController(out).Flush()
		<-request.Context().Done()
	})
	agent := w.Start(w.Command("escrow", "run", "--", "sh", "-c", `while read url; do curl -sfN $url; echo "status $?"; done`))
	agent.Send("api.test")
	agent.Expect(harness.Either("status 6", "status 22"))
	w.Escrow("reload", "--allow-host", "api.test").Want(0)
	agent.Send("api.test/stream")
	agent.Expect("streaming")
	w.Escrow("explain", "http://api.test").Want(0).WantStdoutPart("allowed").WantStderr("is running with")
	w.Escrow("reload", "--net", "deny").Want(0)
	agent.Expect("status 56")

	w.Escrow("reload", "--allow-host", "api.test").Want(0)
	agent.Send("api.test/stream")
	agent.Expect("streaming")
	w.Escrow("reload", "--set", "net.deny = ['api.test']").Want(0)
	agent.Expect("status 56")

	w.Escrow("reload", "--deny-net").Want(0)
	w.Escrow("reload", "--allow-host", "other.test").Want(1).WantStderr("no other flag lifts")
	w.Escrow("reload", "--set", "net.hosts = ['other.test']").Want(0).WantStderr("lets none of them allow a host")
	agent.Send("other.test")
	agent.Expect(harness.Either("status 6", "status 22"))
	agent.Wait().Want(0).WantStderr(harness.Either("other.test: --deny-net", "other.test:80: --deny-net"))
	w.wantLogged("curl denied cut api.test:80")
}
