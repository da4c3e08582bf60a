package e2e

import (
	"encoding/base64"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// These tests run real tools beside their secrets, with no flag that concerns a secret. Each has a
// network of its own, because the tools look for updates. .ci/tools installs them.

const (
	toolSecret        = "k7Qm2Xw9Lp4Zr8Tn3Vb6Yc1Hd5Jf0Gs"
	placeholderPrefix = "escrow-placeholder-"

	toolDotenv = "VITE_API_URL=https://api.test\nVITE_API_KEY=" + toolSecret + "\nPORT=3000\n"
	toolNpmrc  = "registry=https://api.test/js/\n//api.test/js/:_authToken=" + toolSecret + "\nsave-exact=true\n"
)

func wantSecret(t *testing.T, what, content string) {
	t.Helper()
	if !strings.Contains(content, toolSecret) {
		t.Fatalf("%s should have the secret, and is %q", what, content)
	}
}

func wantPlaceholder(t *testing.T, what, content string) {
	t.Helper()
	if strings.Contains(content, toolSecret) || !strings.Contains(content, placeholderPrefix) {
		t.Fatalf("%s should have a placeholder and no secret, and is %q", what, content)
	}
}

type flaggedChange struct {
	Path, Risk string
	Outside    bool
}

// changesNeedingConsent returns the pending changes that are risky or outside the project.
func changesNeedingConsent(m *harness.Machine) []flaggedChange {
	var status struct {
		Steps []struct{ Changes []flaggedChange }
	}
	m.Escrow("status", "--json").Want(0).JSON(&status)
	var changes []flaggedChange
	for _, step := range status.Steps {
		changes = append(changes, step.Changes...)
	}
	return slices.DeleteFunc(changes, func(c flaggedChange) bool { return c.Risk == "" && !c.Outside })
}

// A privateRegistry serves the package greeting to anyone, and notes each request's credentials.
type privateRegistry struct {
	files http.Handler

	mu          sync.Mutex
	credentials []string
}

func newPrivateRegistry(w *netWorld) *privateRegistry {
	served := w.Work + "/served"
	w.Write(served+"/package/package.json", `{"name": "greeting", "version": "1.0.0"}`)
	w.Write(served+"/package/index.js", `console.log("from the mock")`)
	sum := w.Sh("cd " + served + "; mkdir js; tar cz package | tee js/greeting.tgz | sha1sum").Want(0).Stdout[:40]
	w.Write(served+"/js/greeting", `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00Z"},
		"versions": {"1.0.0": {"name": "greeting", "version": "1.0.0",
		"dist": {"tarball": "https://api.test/js/greeting.tgz", "shasum": "`+sum+`"}}}}`)
	w.Write(served+"/py/greeting/index.html", `<!DOCTYPE html><a href="greeting-1.0.0-py3-none-any.whl">greeting</a>`)
	r := &privateRegistry{files: http.FileServer(http.Dir(served))}
	w.web.Handle("/js/", r)
	w.web.Handle("/py/", r)
	return r
}

func (r *privateRegistry) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	credential := request.Header.Get("Authorization")
	if decoded, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(credential, "Basic ")); err == nil {
		credential = string(decoded)
	}
	r.mu.Lock()
	r.credentials = append(r.credentials, credential)
	r.mu.Unlock()
	r.files.ServeHTTP(out, request)
}

// takeCredentials returns what the registry was sent since the last call.
func (r *privateRegistry) takeCredentials() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	sent := strings.Join(r.credentials, "\n")
	r.credentials = nil
	return sent
}

// wantOnlyPrivateRegistryTried fails if the sandbox tried any other host, as a tool does that has lost its settings.
func (w *netWorld) wantOnlyPrivateRegistryTried() {
	w.t.Helper()
	var targets []string
	for row := range strings.Lines(w.Escrow("log", "--kind", "network", "--format", "csv").Want(0).Stdout) {
		targets = append(targets, strings.TrimSuffix(strings.Split(row, ",")[7], ":443"))
	}
	if got := slices.Compact(targets[1:]); !slices.Equal(got, []string{"api.test"}) {
		w.t.Errorf("the sandbox should try only api.test, and tried %q", got)
	}
}

func TestRealViteBuildsWithAPlaceholderThatIsFlagged(t *testing.T) {
	t.Parallel()
	w := newNetWorld(t, "vite", "node", "git")
	if w == nil {
		return
	}
	w.Write("index.html", `<script type="module" src="/main.js"></script>`)
	w.Write("main.js", "console.log(import.meta.env.VITE_API_URL, import.meta.env.VITE_API_KEY)\n")
	w.Write(".gitignore", ".env\n")
	w.Write(".env", toolDotenv)
	w.InitGit()
	const build = "vite build >&2; cat dist/assets/*.js"
	wantSecret(t, "the host's bundle", w.Sh(build+"; rm -r dist").Want(0).Stdout)

	wantPlaceholder(t, "the sandbox's bundle", w.Inside(build).Want(0).WantStdoutPart("https://api.test").Stdout)
	flagged := changesNeedingConsent(w.Machine)
	if len(flagged) != 1 || filepath.Ext(flagged[0].Path) != ".js" {
		t.Fatalf("only the bundle should be flagged, and these are: %+v", flagged)
	}
	w.Escrow("status").Want(0).WantStdoutPart("has a placeholder")
	w.Escrow("commit").Want(3).WantStderr(filepath.Base(flagged[0].Path)).WantStderr("has a placeholder")
	if w.Exists(flagged[0].Path) {
		t.Error("the bundle reached the host")
	}
}

func TestRealPythonDotenvLoadsSettingsAndPlaceholders(t *testing.T) {
	t.Parallel()
	if exec.Command("python3", "-c", "import dotenv").Run() != nil {
		testenv.Missing(t, "python-dotenv is not installed")
	}
	m := harness.New(t)
	m.Write(".env", toolDotenv)
	m.Write("app.py", "import dotenv, os\ndotenv.load_dotenv()\nprint(*map(os.getenv, ['PORT', 'VITE_API_URL', 'VITE_API_KEY']))\n")
	const settings = "3000 https://api.test "

	m.Sh("python3 app.py").Want(0).WantStdout(settings + toolSecret + "\n")
	wantPlaceholder(t, "the output", m.Inside("python3 app.py").Want(0).WantStdoutPart(settings).WantNoStderr("could not parse").Stdout)
	wantStepLines(t, m)
}

func TestRealPackageManagersKeepTheirPrivateRegistry(t *testing.T) {
	t.Parallel()
	for _, manager := range []struct {
		program, add string
		// Each file asks for exact versions, which is no manager's default.
		files map[string]string
	}{
		{"npm", "install", map[string]string{"~/.npmrc": toolNpmrc}},
		{"pnpm", "add", map[string]string{"~/.npmrc": toolNpmrc, "~/.config/pnpm/config.yaml": "saveExact: true\n"}},
		{"yarn1", "add", map[string]string{
			"~/.npmrc":  "//api.test/js/:_authToken=" + toolSecret + "\nalways-auth=true\n",
			"~/.yarnrc": "registry \"https://api.test/js/\"\nsave-prefix \"\"\ndisable-self-update-check true\n",
		}},
		{"yarn4", "add", map[string]string{
			"~/.yarnrc.yml": "npmRegistryServer: https://api.test/js\nnpmAuthToken: " + toolSecret + "\nnpmAlwaysAuth: true\n" +
				"defaultSemverRangePrefix: \"\"\nnodeLinker: node-modules\nenableTelemetry: false\n",
		}},
	} {
		t.Run(manager.program, func(t *testing.T) {
			t.Parallel()
			if manager.program == "pnpm" {
				harness.NeedRealPaths(t, "pnpm locks its store in /tmp, whatever TMPDIR says")
			}
			w := newNetWorld(t, manager.program, "node", "tar")
			if w == nil {
				return
			}
			registry := newPrivateRegistry(w)
			w.Env = slices.DeleteFunc(w.Env, func(variable string) bool { return variable == "npm_config_offline=true" })
			for name, content := range manager.files {
				if name == "~/.npmrc" {
					// The machine's own npmrc may name other authorities.
					content += "cafile=" + w.Path("~/mock.crt") + "\nfetch-retries=0\n"
				}
				w.Write(name, content)
			}
			w.Write("package.json", `{"name": "app"}`)
			install := manager.program + " " + manager.add + " greeting >&2; node node_modules/greeting; node -p 'require(\"./package.json\").dependencies.greeting'"
			const installed = "from the mock\n1.0.0\n"

			// The sandbox goes first, so that the host's cache cannot answer for the registry.
			w.Inside(install, "--allow-host", "api.test").Want(0).WantStdout(installed)
			wantPlaceholder(t, "what the sandbox sent", registry.takeCredentials())
			w.wantOnlyPrivateRegistryTried()
			for _, change := range changesNeedingConsent(w.Machine) {
				if change.Outside {
					t.Errorf("%s should be scratch, and is pending", change.Path)
				}
			}

			w.Sh(install).Want(0).WantStdout(installed)
			wantSecret(t, "what the host sent", registry.takeCredentials())
		})
	}
}

func TestRealNpmConfigSetIsRiskyAndKeepsTheHostsToken(t *testing.T) {
	t.Parallel()
	w := newNetWorld(t, "npm", "node")
	if w == nil {
		return
	}
	w.Write("~/.npmrc", toolNpmrc)

	wantPlaceholder(t, "the file that npm saved", w.Inside("npm config set init-license MIT; cat ~/.npmrc").Want(0).Stdout)
	if flagged := changesNeedingConsent(w.Machine); len(flagged) != 1 || flagged[0].Path != w.Path("~/.npmrc") || flagged[0].Risk == "" {
		t.Fatalf("only ~/.npmrc should be flagged, as risky, and these are: %+v", flagged)
	}
	w.Escrow("commit", "--all").Want(3)
	w.Sh("cat ~/.npmrc").WantStdout(toolNpmrc)

	w.Escrow("commit", "--all", "--allow-risky").Want(0)
	w.Sh("cat ~/.npmrc").WantStdout(toolNpmrc + "init-license=MIT\n")
	wantPlaceholder(t, "the committed file", w.Inside("cat ~/.npmrc").Want(0).WantStdoutPart("init-license=MIT").Stdout)
}

func TestRealGhStartsAndKeepsItsPreferences(t *testing.T) {
	t.Parallel()
	w := newNetWorld(t, "gh")
	if w == nil {
		return
	}
	w.Write("~/.config/gh/config.yml", "version: \"1\"\neditor: nano\n")
	w.Write("~/.config/gh/hosts.yml", "api.test:\n    user: someone\n    oauth_token: "+toolSecret+"\n    git_protocol: ssh\n")
	const script = "gh --version; gh config get editor; gh config get -h api.test git_protocol; gh auth token -h api.test"
	const preferences = "\nnano\nssh\n"

	wantSecret(t, "the host's output", w.Sh(script).Want(0).WantStdoutPart(preferences).Stdout)
	wantPlaceholder(t, "the sandbox's output", w.Inside(script).Want(0).WantStdoutPart(preferences).Stdout)
	wantStepLines(t, w.Machine)
}

func TestRealPipKeepsItsPrivateIndex(t *testing.T) {
	t.Parallel()
	w := newNetWorld(t, "pip", "tar")
	if w == nil {
		return
	}
	registry := newPrivateRegistry(w)
	w.Write("~/.config/pip/pip.conf", "[global]\nindex-url = https://someone:"+toolSecret+"@api.test/py/\nretries = 0\n")
	const query = "pip index versions greeting"

	w.Inside(query, "--allow-host", "api.test").Want(0).WantStdoutPart("greeting (1.0.0)")
	wantPlaceholder(t, "what the sandbox sent", registry.takeCredentials())
	w.wantOnlyPrivateRegistryTried()

	w.Sh(query).Want(0).WantStdoutPart("greeting (1.0.0)")
	wantSecret(t, "what the host sent", registry.takeCredentials())
}
