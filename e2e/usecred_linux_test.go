package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

// A lockedServer answers only the requests that have the real key, and keeps a list of those.
type lockedServer struct {
	mutex  sync.Mutex
	served []string
}

// newUseCredWorld is a netWorld whose tools may go online, and in which searchForKey works.
func newUseCredWorld(t *testing.T, tools ...string) (*netWorld, *lockedServer) {
	w := newNetWorld(t, tools...)
	if w != nil {
		w.Env = append(slices.DeleteFunc(w.Env, func(variable string) bool { return variable == "npm_config_offline=true" }), "TMPDIR=/tmp")
	}
	return w, &lockedServer{}
}

func (s *lockedServer) lock(next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		words := strings.Fields("none " + request.Header.Get("Authorization"))
		if name, password, _ := request.BasicAuth(); words[len(words)-1] != realKey && (password != realKey || strings.Contains(name, "escrow")) {
			out.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
			http.Error(out, "who are you?", http.StatusUnauthorized)
			return
		}
		s.mutex.Lock()
		s.served = append(s.served, request.Method+" "+request.Host+request.URL.Path)
		s.mutex.Unlock()
		next.ServeHTTP(out, request)
	})
}

// wantServed checks the requests since the last call. Each of the others must be a GET.
func (s *lockedServer) wantServed(t *testing.T, want ...string) {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	isMissing := func(request string) bool { return !slices.Contains(s.served, request) }
	isUnwanted := func(request string) bool {
		return !strings.HasPrefix(request, "GET ") && !slices.Contains(want, request)
	}
	if slices.ContainsFunc(want, isMissing) || slices.ContainsFunc(s.served, isUnwanted) || len(want) == 0 && len(s.served) > 0 {
		t.Errorf("the server got the key in %q, want %q", s.served, want)
	}
	s.served = nil
}

// wantKeyHidden searches the sandbox, after the same search has found the key outside.
func (w *netWorld) wantKeyHidden(flags ...string) {
	w.t.Helper()
	search := strings.ReplaceAll(searchForKey, `"$(dirname "$ESCROW_POLICY")" /proc/[0-9]*/environ /proc/[0-9]*/cmdline`, "")
	w.Sh("TMPDIR=" + w.Work + "\n" + search).WantStdoutPart(w.Home)
	w.Inside(searchForKey, flags...).Want(0).WantStdout("")
}

func answer(body string) http.HandlerFunc {
	return func(out http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		out.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(out, body)
	}
}

func (w *netWorld) hostOf(address string) string {
	parsed, err := url.Parse(strings.TrimSpace(address))
	w.must(err)
	return parsed.Host
}

// publishForNpm puts a package that prints its own name below a URL, whose files are in w.Work/served.
func (w *netWorld) publishForNpm(address, name string) {
	dir := w.Work + "/served/" + strings.SplitN(address, "/", 4)[3]
	w.Write(dir+"/package/package.json", `{"name": "`+name+`", "version": "1.0.0"}`)
	w.Write(dir+"/package/index.js", `console.log("`+name+`")`)
	sum := w.Sh("cd " + dir + "; tar cz package | tee it.tgz | sha1sum").Want(0).Stdout[:40]
	w.Write(dir+"/"+name, fmt.Sprintf(`{"name": %[1]q, "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00Z"},
		"versions": {"1.0.0": {"name": %[1]q, "version": "1.0.0", "dist": {"tarball": "%sit.tgz", "shasum": %q}}}}`, name, address, sum))
}

func (w *netWorld) servedFiles() http.Handler { return http.FileServer(http.Dir(w.Work + "/served")) }

func TestNpmInstallsWithATokenThatItNeverSees(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "npm", "node", "tar")
	if w == nil {
		return
	}
	w.Write("~/.npmrc", "//api.test/js/:_authToken="+realKey+"\r\nfetch-retries=0\r\ncafile="+w.Path("~/mock.crt")+"\r\n")
	w.Write(".npmrc", "@acme:registry=https://api.test/js/\n//other.test/:_authToken=${NPM_TOKEN}\n")
	w.Write("package.json", `{"name": "@acme/app", "version": "1.0.0"}`)
	w.Env = append(w.Env, "NPM_TOKEN="+realKey)
	public := w.hostOf(w.Sh("npm config get registry").Want(0).Stdout)
	w.adopt(public)
	w.publishForNpm("https://api.test/js/", "@acme/private")
	w.publishForNpm("https://"+public+"/", "public")
	w.web.Handle("api.test/js/", server.lock(w.servedFiles()))
	w.web.Handle(public+"/", w.servedFiles())
	w.web.Handle(public+"/-/npm/v1/security/", answer("{}"))

	w.Inside("npm install @acme/private", "--allow-host", "api.test").Want(1).WantStderr("E401")
	server.wantServed(t)
	w.Inside("set -e; npm install @acme/private public >&2; node node_modules/@acme/private; node node_modules/public; npm audit; ! npm publish", "--use-cred", "npm").Want(0).
		WantStdoutPart("@acme/private\npublic\nfound 0 vulnerabilities").WantStderr("escrow refused PUT api.test/js/@acme%2fapp").
		WantStderr("only the project's settings send $NPM_TOKEN to other.test")
	server.wantServed(t, "GET api.test/js/@acme/private", "GET api.test/js/it.tgz")
	w.wantKeyHidden("--use-cred", "npm")
}

func TestYarnAndPnpmInstallWithATokenThatTheyNeverSee(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "yarn1", "yarn4", "pnpm", "node", "tar")
	if w == nil {
		return
	}
	w.Write("~/.npmrc", "registry=https://api.test/js/\n//api.test/js/:_authToken=${COMPANY_TOKEN}\ncafile="+w.Path("~/mock.crt")+"\n")
	w.Write("~/.yarnrc", "registry \"https://api.test/js/\"\ndisable-self-update-check true\n")
	w.Write("~/.yarnrc.yml", "npmScopes:\n  acme:\n    npmRegistryServer: https://api.test/js\n    npmAuthIdent: \"me:"+realKey+"\"\nnodeLinker: node-modules\nenableTelemetry: false\n")
	w.Env = append(w.Env, "COMPANY_TOKEN="+realKey)
	w.publishForNpm("https://api.test/js/", "@acme/private")
	w.web.Handle("/js/", server.lock(w.servedFiles()))

	// pnpm locks its store in /tmp, whatever TMPDIR says, which the landlock isolation refuses.
	for _, manager := range harness.Either([]string{"yarn1", "yarn4", "pnpm"}, []string{"yarn1", "yarn4"}) {
		w.Inside("mkdir "+manager+"; cd "+manager+"; echo {} > package.json; "+manager+" add @acme/private >&2; node node_modules/@acme/private", "--use-cred", "npm").
			Want(0).WantStdout("@acme/private\n")
		server.wantServed(t, "GET api.test/js/@acme/private", "GET api.test/js/it.tgz")
	}
}

func TestPipInstallsWithAPasswordThatItNeverSees(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "pip", "python3", "bash")
	if w == nil {
		return
	}
	defaults := strings.Fields(w.Sh(`python3 -c 'from pip._internal.models.index import PyPI; print(PyPI.netloc, PyPI.file_storage_domain)'`).Want(0).Stdout)
	w.adopt(defaults...)
	for name, host := range map[string]string{"public": defaults[1], "private": "api.test", "shared": "other.test"} {
		info, wheel := name+"-1.0.dist-info", name+"-1.0-py3-none-any.whl"
		w.Write(w.Work+"/served/"+info+"/METADATA", "Metadata-Version: 2.1\nName: "+name+"\nVersion: 1.0\n")
		w.Write(w.Work+"/served/"+info+"/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
		w.Write(w.Work+"/served/"+info+"/RECORD", "")
		w.Write(w.Work+"/served/simple/"+name+"/index.html", `<!DOCTYPE html><a href="https://`+host+`/`+wheel+`">it</a>`)
		w.Sh("cd " + w.Work + "/served; python3 -m zipfile -c " + wheel + " " + info).Want(0)
	}
	w.web.Handle("api.test/", server.lock(w.servedFiles()))
	w.web.Handle("other.test/", server.lock(w.servedFiles()))
	for _, host := range defaults {
		w.web.Handle(host+"/", w.servedFiles())
	}
	const indexes = "https://me:" + realKey + "@api.test/simple https://other.test/simple"
	w.Write("~/.config/pip/pip.conf", "[global]\nretries = 0\nno-input = true\ndisable-pip-version-check = true\nextra-index-url = "+indexes+"\n")
	w.Write("~/.netrc", "machine other.test login me password "+realKey+"\n")
	w.Write("~/.config/uv/uv.toml", "[[index]]\nurl = \"https://me:"+realKey+"@api.test/simple\"\n")
	w.Write("~/.pypirc", "[pypi]\nusername = __token__\npassword = "+realKey+"\n")
	const install = "pip install -q --no-cache-dir --target lib public private shared && ls lib"
	const installed = "private-1.0.dist-info\npublic-1.0.dist-info\nshared-1.0.dist-info\n"

	w.Inside("pip download private", "--allow-host", "api.test").Want(1)
	server.wantServed(t)
	w.wantKeyHidden()

	// A shell that reads its start-up file again must not undo the variable.
	w.Write("~/.bashrc", "export PIP_EXTRA_INDEX_URL='"+indexes+"'\n")
	w.Env = append(w.Env, "PIP_EXTRA_INDEX_URL="+indexes)
	w.Inside(install+"; unset PIP_EXTRA_INDEX_URL; pip download -q --no-cache-dir private && . ~/.bashrc && pip index versions private >&2", "--use-cred", "pypi").
		Want(0).WantStdout(installed).WantNoStderr("refused")
	server.wantServed(t, "GET api.test/private-1.0-py3-none-any.whl", "GET other.test/shared-1.0-py3-none-any.whl")
	w.wantKeyHidden("--use-cred", "pypi")
}

func TestCargoFetchesWithATokenThatItNeverSees(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "cargo", "rustc", "tar", "git")
	if w == nil {
		return
	}
	served := w.Work + "/served"
	public := w.hostOf(w.Sh(`CARGO_HOME=` + w.Work + `/cargo CARGO_NET_RETRY=0 CARGO_LOG=debug cargo search it 2>&1 | grep -om1 'https://[^"]*config.json'`).Want(0).Stdout)
	w.adopt(public, "crates.test", "older.test", "git.test")
	for name, index := range map[string]string{"private": "/index", "public": "", "cloned": "/clone"} {
		w.Write(served+"/"+name+"-1.0.0/Cargo.toml", "[package]\nname = \""+name+"\"\nversion = \"1.0.0\"\n")
		w.Write(served+"/"+name+"-1.0.0/src/lib.rs", "")
		sum := w.Sh("cd " + served + "; tar cz " + name + "-1.0.0 | tee " + name + ".crate | sha256sum").Want(0).Stdout[:64]
		w.Write(served+index+"/"+name[:2]+"/"+name[2:4]+"/"+name, `{"name": "`+name+`", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "`+sum+`"}`)
	}
	w.Write(served+"/config.json", `{"dl": "https://crates.test/{crate}.crate"}`)
	w.Write(served+"/clone/config.json", `{"dl": "https://older.test/{crate}.crate"}`)
	w.Write(served+"/index/config.json", `{"dl": "https://other.test/{crate}.crate", "api": "https://api.test", "auth-required": true}`)
	w.Sh("cd " + served + "/clone; git init -q; git add .; git commit -qm index; git clone -q --bare . ../index.git").Want(0)
	for _, host := range []string{"api.test", "other.test"} {
		w.web.Handle(host+"/", server.lock(w.servedFiles()))
	}
	for _, host := range []string{public, "crates.test", "older.test"} {
		w.web.Handle(host+"/", w.servedFiles())
	}
	w.web.Handle("git.test/", server.lock(w.gitServer()))
	w.Write("~/.cargo/config.toml", "[registries]\nmy-company.index = \"sparse+https://api.test/index/\"\nolder.index = \"https://git.test/index.git\"\n"+
		"[registry]\nglobal-credential-providers = [\"cargo:token\"]\n[net]\nretry = 0\n[http]\ncainfo = \""+w.Path("~/mock.crt")+"\"\n")
	w.Write("~/.cargo/credentials.toml", "[registries.my-company]\ntoken = \"Bearer "+realKey+"\"\n")
	w.Write("~/.git-credentials", "https://me:"+realKey+"@git.test\n")
	w.Sh("git config --global credential.helper store").Want(0)
	w.Write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\n[dependencies]\nprivate = { version = \"1\", registry = \"my-company\" }\n")
	w.Write("src/lib.rs", "")

	w.Inside("cargo fetch", "--allow-host", "api.test").Want(101).WantStderr("no token found")
	server.wantServed(t)
	// Only the user's own clone of a git index tells escrow where its crates are.
	w.Sh("CARGO_NET_GIT_FETCH_WITH_CLI=true cargo search --registry older it").WantStderr("Updating `older` index")
	server.wantServed(t, "POST git.test/index.git/git-upload-pack")
	w.Write("Cargo.toml", w.Read("Cargo.toml")+"public = \"1\"\ncloned = { version = \"1\", registry = \"older\" }\n")
	w.Inside("cargo fetch && ! cargo yank --registry my-company private@1.0.0", "--use-cred", "cargo").Want(0).
		WantStderr("Downloaded public").WantStderr("Downloaded cloned").WantStderr("escrow refused DELETE api.test/")
	server.wantServed(t, "GET api.test/index/pr/iv/private", "GET other.test/private.crate", "POST git.test/index.git/git-upload-pack")
	w.wantKeyHidden("--use-cred", "cargo")
}

// gitServer serves the repositories in w.Work/served, and takes pushes.
func (w *netWorld) gitServer() http.Handler {
	git, err := exec.LookPath("git")
	w.must(err)
	return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + w.Work + "/served", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"}}
}

// serveClones makes a repository of the project, and bare clones of it for gitServer.
func (w *netWorld) serveClones(names ...string) {
	w.Write("README", "")
	w.InitGit()
	for _, name := range names {
		w.Sh("git clone -q --bare . " + w.Work + "/served/" + name + ".git").Want(0)
	}
}

func TestGitFetchesAndPushesOnlyWithWrite(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "git")
	if w == nil {
		return
	}
	w.serveClones("team/app", "team/secret", "open/app")
	w.web.Handle("api.test/team/", server.lock(w.gitServer()))
	w.web.Handle("other.test/open/", w.gitServer())
	const stored = "https://me%40example.com:" + realKey + "@api.test\n"
	w.Write("~/.git-credentials", stored)
	w.Env = append(w.Env, "GIT_TERMINAL_PROMPT=0")
	w.Sh(`git config --global credential.helper store; git config --global url.https://api.test/.insteadOf work:; git remote add origin git@api.test:team/app`).Want(0)
	w.Inside("true", "--use-cred", "git").Want(125).WantStderr("no HTTPS remote").WantStderr("--use-cred ssh")
	w.Sh(`git remote set-url origin work:team/app; git remote add upstream https://other.test/open/app.git
git config credential.helper '!touch ` + w.Work + `/ran; :'`).Want(0)
	branches := func() string {
		return w.Sh("git -C " + w.Work + "/served/team/app.git branch --list new").Want(0).Stdout
	}

	w.Inside("git fetch origin", "--allow-host", "api.test").Want(128).WantStderr("could not read Username")
	server.wantServed(t)
	w.Inside("git fetch -q --all && git branch -r && git ls-remote -q https://api.test/team/app.git >/dev/null", "--use-cred", "git").Want(0).
		WantStdout("  origin/main\n  upstream/main\n").WantNoStderr("credential").WantNoStderr("fatal")
	server.wantServed(t, "POST api.test/team/app/git-upload-pack", "POST api.test/team/app.git/git-upload-pack")
	w.Inside("git push origin main:new", "--use-cred", "git").Want(128).WantStderr("remote: escrow refused").WantStderr("--use-cred git:write")
	w.Inside("git ls-remote https://api.test/team/secret.git", "--use-cred", "git").Want(128).WantStderr("remote: escrow refused")
	server.wantServed(t)
	if branches() != "" {
		t.Fatal("the push arrived")
	}

	w.Inside("git push origin main:new", "--use-cred", "git:write").Want(0)
	server.wantServed(t, "POST api.test/team/app/git-receive-pack")
	if branches() == "" || w.Read("~/.git-credentials") != stored || w.Exists(w.Work+"/ran") {
		t.Errorf("the branch is %q, the stored login %q, and the project's helper ran outside: %v", branches(), w.Read("~/.git-credentials"), w.Exists(w.Work+"/ran"))
	}
	w.wantKeyHidden("--use-cred", "git:write")
}

func TestGhReadsAndPostsOnlyWithWrite(t *testing.T) {
	t.Parallel()
	w, server := newUseCredWorld(t, "gh", "git")
	if w == nil {
		return
	}
	w.adopt("github.com", "api.github.com")
	w.serveClones("team/app")
	w.web.Handle("github.com/", server.lock(w.gitServer()))
	w.web.Handle("api.github.com/", server.lock(answer(`{"login": "me"}`)))
	w.web.Handle("api.test/api/", server.lock(answer(`{"login": "me-at-work", "data": {"viewer": {"login": "me-at-work"}}}`)))
	w.web.Handle("api.github.com/graphql", server.lock(http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		data := `{"repository": {"pullRequests": {"totalCount": 1, "nodes": [{"title": "Mend it"}]}}}`
		if query, _ := io.ReadAll(request.Body); strings.Contains(string(query), "viewer") {
			data = `{"viewer": {"login": "me"}}`
		}
		answer(`{"data": `+data+`}`)(out, request)
	})))
	w.Write("~/.config/gh/config.yml", "version: \"1\"\n")
	w.Write("~/.config/gh/hosts.yml", "github.com:\n    user: me\n    oauth_token: "+realKey+"\napi.test:\n    user: me-at-work\n")
	w.Env = append(w.Env, "GH_ENTERPRISE_TOKEN="+realKey, "GH_NO_UPDATE_NOTIFIER=1")
	w.Sh(`git config --global credential.https://github.com.helper '!gh auth git-credential'; git remote add origin https://github.com/team/app.git`).Want(0)
	writes := []string{"gh api repos/team/app/issues -f title=new", "gh api graphql -f query='mutation { addStar }'", "git push -q origin main:new"}

	w.Inside("gh api user", "--allow-host", "api.github.com").Want(1).WantStderr("401")
	server.wantServed(t)
	w.Inside(`set -e; gh api user -q .login; gh api --hostname api.test user -q .login; gh pr list --json title -q '.[].title'
gh api repos/team/app/branches/fix%2Fit >&2; gh auth status >&2; git fetch -q`, "--use-cred", "github").Want(0).WantStdout("me\nme-at-work\nMend it\n")
	server.wantServed(t, "GET api.github.com/user", "POST api.github.com/graphql", "POST api.test/api/graphql", "POST github.com/team/app.git/git-upload-pack")
	for _, write := range writes {
		w.Inside("! "+write, "--use-cred", "github").Want(0).WantStderr("the user can add --use-cred github:write")
	}
	server.wantServed(t)

	// The login that git has for reading must not take the place of the one that may push.
	w.Inside(strings.Join(writes, " && "), "--use-cred", "github:write,git").Want(0)
	server.wantServed(t, "POST api.github.com/repos/team/app/issues", "POST api.github.com/graphql", "POST github.com/team/app.git/git-receive-pack")
	w.wantKeyHidden("--use-cred", "github")
}
