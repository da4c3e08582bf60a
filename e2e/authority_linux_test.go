package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/authority"
	"github.com/escrow/escrow/internal/testenv"
)

const systemBundle = "/etc/ssl/certs/ca-certificates.crt"

// tlsClients each send $KEY to $HOST, at a path that starts with their name.
var tlsClients = map[string]string{
	"curl":     `curl -fsS https://$HOST/tls/curl/ -H "Authorization: $KEY"`,
	"wget":     `wget -nv -O- https://$HOST/tls/wget/ --header "Authorization: $KEY"`,
	"git":      `git -c http.extraHeader="Authorization: $KEY" ls-remote https://$HOST/tls/git/`,
	"node":     `node -e 'fetch(process.argv[1], {headers: {Authorization: process.env.KEY}})' https://$HOST/tls/node/`,
	"npm":      `npm ping --no-offline --fetch-retries=0 --registry https://$HOST/tls/npm/ --//$HOST/tls/npm/:_authToken=$KEY`,
	"python":   `python3 -c 'import os, sys, urllib.request as r; r.urlopen(r.Request(sys.argv[1], headers={"Authorization": os.environ["KEY"]}))' https://$HOST/tls/python/`,
	"requests": `python3 -c 'import os, sys, requests; requests.get(sys.argv[1], headers={"Authorization": os.environ["KEY"]})' https://$HOST/tls/requests/`,
	"go":       `GOPROXY=https://me:$KEY@$HOST/tls/go GOSUMDB=off go list -m example.com/app@main`,
	"java":     `java -cp classes Get https://$HOST/tls/java/`,
	"cargo":    `cargo owner --list --index sparse+https://$HOST/tls/cargo/ --token $KEY app`,
}

const javaClient = `class Get {
	public static void main(String[] args) throws Exception {
		var connection = java.net.URI.create(args[0]).toURL().openConnection();
		connection.setRequestProperty("Authorization", System.getenv("KEY"));
		connection.getInputStream().close();
	}
}`

// A trustWorld notes which of the tlsClients have reached which host, and whether with the real key.
type trustWorld struct {
	*netWorld
	mutex   sync.Mutex
	reached map[string]bool
}

func (w *trustWorld) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	client := request.PathValue("client")
	_, password, _ := request.BasicAuth()
	w.mutex.Lock()
	w.reached[request.Host+" "+client] = strings.Contains(request.Header.Get("Authorization")+password, realKey)
	w.mutex.Unlock()
	if client != "git" { // to git, nothing is an empty repository
		// One answer serves as cargo's index and list of owners, and as a Go module's version.
		fmt.Fprintf(out, `{"dl": "", "api": "https://%s/tls/cargo", "users": [], "Version": "v1.0.0"}`, request.Host)
	}
}

// wantReached runs the clients side by side in the sandbox. Only secretHost may get the real key.
func (w *trustWorld) wantReached(secretHost string, hosts []string, clients ...string) {
	w.t.Helper()
	flags, script, want := []string{"--secret", "KEY=" + secretHost}, "", map[string]bool{}
	for _, host := range hosts {
		flags = append(flags, "--allow-host", host)
		for _, client := range clients {
			script += fmt.Sprintf("(HOST=%s; %s) &\n", host, tlsClients[client])
			want[host+" "+client] = host == secretHost
		}
	}
	result := w.Inside(script+"wait", flags...).Want(0)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !maps.Equal(w.reached, want) {
		w.t.Errorf("reached %v, want %v, by %v", w.reached, want, result)
	}
	clear(w.reached)
}

func TestProgramsTrustTheAuthority(t *testing.T) {
	world := newNetWorld(t, "curl", "wget", "git", "node", "npm", "python3", "go", "java", "javac", "keytool", "cargo")
	if world == nil {
		return
	}
	w := &trustWorld{netWorld: world, reached: map[string]bool{}}
	if _, err := os.Stat(systemBundle); err != nil || w.Sh("python3 -c 'import requests'").Status != 0 {
		testenv.Missing(t, "Debian's ca-certificates and python3-requests are not installed")
	}
	w.web.Handle("/tls/{client}/", w)
	w.Write("Get.java", javaClient)
	w.Sh("javac -d classes Get.java").Want(0)
	company, everyClient := w.Path("~/mock.crt"), slices.Sorted(maps.Keys(tlsClients))
	if harness.InCopy() {
		// Before version 22, Node's fetch cannot use a proxy. npm shows that Node has the authority.
		everyClient = slices.DeleteFunc(everyClient, func(client string) bool { return client == "node" })
	}
	w.Env = slices.DeleteFunc(w.Env, func(variable string) bool { return strings.HasSuffix(variable, company) })
	w.Env = append(w.Env, "KEY="+realKey)
	plainEnv, api, both := slices.Clip(w.Env), []string{"api.test"}, []string{"api.test", "other.test"}

	// A server that the host does not trust gets nothing, even from a client that does not care, or if the project vouches for it.
	w.Sh(`HOST=api.test; ` + tlsClients["curl"]).Want(60)
	w.Write(".npmrc", "cafile="+company+"\n")
	w.Inside(`curl -sk https://api.test/tls/curl/ -H "Authorization: $KEY"`, "--secret", "KEY=api.test").WantStdoutPart("certificate signed by unknown authority")
	w.wantReached("api.test", nil)
	w.wantReached("unused.test", []string{"other.test"}, "npm")
	w.must(os.Remove(w.Path(".npmrc")))

	// The company's authority is named to each tool in its own way, and the system knows nothing of it.
	settings := map[string]string{
		"~/.gitconfig": "[http]\nsslCAInfo = %s\n", "~/.npmrc": "cafile=%s\n", "~/.cargo/config.toml": "[http]\ncainfo = '%s'\n",
		"~/.curlrc": "cacert = %s\n", "~/.wgetrc": "ca_certificate = %s\n",
	}
	for name, format := range settings {
		w.Write(name, fmt.Sprintf(format, company))
	}
	w.Sh("keytool -importcert -noprompt -file ~/mock.crt -keystore ~/company.p12 -storepass hunter2").Want(0)
	w.Env = append(w.Env, "SSL_CERT_FILE="+company, "NODE_EXTRA_CA_CERTS="+company, "REQUESTS_CA_BUNDLE="+company,
		"JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore="+w.Path("~/company.p12")+" -Djavax.net.ssl.trustStorePassword=hunter2")
	const sumOfStores = "cat ~/mock.crt ~/company.p12 " + systemBundle + ` "$(dirname "$(realpath "$(which java)")")/../lib/security/cacerts" | cksum; ls /etc/ssl/certs`
	stores := w.Sh(sumOfStores).Want(0).Stdout
	w.wantReached("api.test", both, everyClient...)

	// Any one of those ways is enough for the keeper.
	for name := range settings {
		w.must(os.Remove(w.Path(name)))
	}
	for _, variable := range w.Env[len(plainEnv):] {
		w.Env = append(slices.Clone(plainEnv), variable)
		w.wantReached("api.test", api, "curl")
	}
	w.Env = plainEnv
	for name, format := range settings {
		w.Write(name, fmt.Sprintf(format, company))
		w.wantReached("api.test", api, "curl")
		w.must(os.Remove(w.Path(name)))
	}
	w.Sh(sumOfStores).WantStdout(stores)

	// With the server's authority in the system's bundle, nothing is set at all.
	bundle := w.Read(company)
	w.Write(w.Work+"/bundle", bundle)
	w.must(unix.Mount(w.Work+"/bundle", systemBundle, "", unix.MS_BIND, ""))
	w.wantReached("api.test", api, everyClient...)
	w.wantReached("api.test", both, "curl", "wget", "git", "python", "go")
	if !harness.InCopy() {
		w.Inside(`env -i curl -fsS https://api.test/`, "--secret", "KEY=api.test").Want(0).WantStdout("hello api.test\n")
	}
	if w.Read(systemBundle) != bundle {
		t.Error("the system's bundle has changed")
	}
	w.wantTrustBehindAProxy()
}

// wantTrustBehindAProxy has a company's proxy that ends TLS itself, for a name that nothing else knows.
func (w *trustWorld) wantTrustBehindAProxy() {
	const far = "far.example"
	company, err := authority.New([]string{far})
	w.must(err)
	certificate, err := company.Certificate(far)
	w.must(err)
	w.serveHTTP(tls.NewListener(w.listen("tcp", mockPrivate+":8443"), &tls.Config{Certificates: []tls.Certificate{*certificate}}), w.web)
	w.serveHTTP(w.listen("tcp", mockPrivate+":3128"), http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", mockPrivate+":8443")
		client, _, hijackErr := http.NewResponseController(out).Hijack()
		if err != nil || hijackErr != nil {
			w.t.Error(err, hijackErr)
			return
		}
		defer client.Close()
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(client, server) //nolint:errcheck // the client reports a failure
		_, _ = io.Copy(server, client)
	}))
	w.Env = append(w.Env, "HTTPS_PROXY=http://"+mockPrivate+":3128")
	w.Inside("curl -s https://"+far, "--secret", "KEY="+far).WantStdoutPart("certificate signed by unknown authority")
	w.Write("~/proxy.crt", string(company.PEM()))
	w.Env = append(w.Env, "NODE_EXTRA_CA_CERTS="+w.Path("~/proxy.crt"))
	w.wantReached(far, []string{far}, "curl", "java")
}
