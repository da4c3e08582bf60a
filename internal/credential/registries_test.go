package credential

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/testenv"
)

// A setUp is a user's home, with the project in app and the only tools in bin. Each secret starts with s3cret.
type setUp struct {
	name    string
	files   map[string]string
	environ []string // in which ~ is the home
	flags   policy.Flags

	hosts  string   // that are allowed, in order
	held   []string // each as "value first-entry-of-its-scope"
	notice string   // a part of the only one
	inside []string // the starts of variables
}

func (s setUp) find(t *testing.T, kind string) (*policy.Policy, *Set, []string) {
	t.Helper()
	home := policy.Resolve(t.TempDir())
	if err := os.MkdirAll(home+"/app", 0o755); err != nil {
		t.Fatal(err)
	}
	for name, content := range s.files {
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	environ := []string{"HOME=" + home, "PATH=" + home + "/app/bin:" + home + "/bin", "GIT_CONFIG_NOSYSTEM=1", "NPM_CONFIG_GLOBALCONFIG=" + home + "/global/npmrc"}
	for _, entry := range s.environ {
		environ = append(environ, strings.ReplaceAll(entry, "~", home))
	}
	if s.flags.UseCred == nil {
		s.flags.UseCred = []string{kind}
	}
	s.flags.Root = home + "/app"
	p, err := policy.Load(policy.Options{Cwd: home + "/app", Home: home, StateDir: home + "/state", Environ: environ, Flags: s.flags})
	if err != nil {
		t.Fatal(err)
	}
	p.Seed = "seed"
	p, set, err := Find(t.Context(), p, environ)
	if err != nil {
		t.Fatal(err)
	}
	kept, _ := p.Environ(environ)
	return p, set, set.Environ(kept)
}

func checkSetUps(t *testing.T, kind string, setUps []setUp) {
	for _, s := range setUps {
		t.Run(s.name, func(t *testing.T) {
			p, set, env := s.find(t, kind)
			var hosts, held []string
			for _, entry := range p.Net.Hosts {
				host, _, _ := strings.Cut(entry.Value[strings.IndexByte(entry.Value, ' ')+1:], "/")
				if !slices.Contains(hosts, host) && !strings.Contains(host, ".github") {
					hosts = append(hosts, host)
				}
			}
			if got := strings.Join(hosts, " "); got != s.hosts {
				t.Errorf("allowed %q, want %q", got, s.hosts)
			}
			for _, credential := range set.Credentials {
				if line := credential.Value + " " + credential.Scope[0]; !credential.IsName && !slices.Contains(held, line) {
					held = append(held, line)
				}
			}
			if !slices.Equal(held, s.held) {
				t.Errorf("held %q, want %q", held, s.held)
			}
			notices, _ := set.Explain(nil)
			if len(notices) != min(len(s.notice), 1) || !strings.Contains(strings.Join(notices, ""), s.notice) {
				t.Errorf("the notices are %q, want %q", notices, s.notice)
			}
			for _, start := range s.inside {
				if !slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, start) }) {
					t.Errorf("no %s in %q", start, env)
				}
			}
			if visible := s.visible(p, env) + strings.Join(notices, ""); len(s.flags.AllowCred) == 0 && strings.Contains(visible, "s3cret") {
				t.Errorf("the sandbox can read a secret in:\n%s", visible)
			}
		})
	}
}

// visible returns the policy, the environment and the files, as the sandbox has them.
func (s setUp) visible(p *policy.Policy, env []string) string {
	encoded, _ := json.Marshal([]any{p, p.Net.Guarded})
	all := append([]string{string(encoded)}, env...)
	for name, content := range s.files {
		path := filepath.Join(p.Home, name)
		if verdict := p.Decide(policy.OpRead, policy.Target{Path: path}); verdict.Decision == policy.Denied {
			content = string(mask.NewJudge(p).StandInFile(path, verdict.StandIn).Mask([]byte(content)))
		}
		all = append(all, content)
	}
	return strings.Join(all, "\n")
}

func toolPrinting(output string) string { return "#!/bin/sh\necho '" + output + "'\n" }

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestNpmSettings(t *testing.T) {
	npm := toolPrinting("https://public.test/")
	checkSetUps(t, "npm", []setUp{{
		name:  "saved on Windows",
		files: map[string]string{".npmrc": "\ufeff; work\r\nregistry = \"https://a.test/js/\"\r\n//a.test/js/:_authToken=\"s3cret-1\" # mine\r\n#//old.test/:_authToken=s3cret-2\r\n"},
		hosts: "a.test", held: []string{"s3cret-1 READ a.test/**"},
	}, {
		name: "a scope beside the default, with each kind of login",
		files: map[string]string{"bin/npm": npm, ".npmrc": "@acme:registry=https://a.test:8443/\n//a.test:8443/:username=me\n//a.test:8443/:_password=" + inBase64("s3cret-1") +
			"\n//b.test/:_auth=" + inBase64("me:s3cret-2") + "\n_authToken=s3cret-3\n"},
		hosts: "public.test a.test:8443 b.test", held: []string{"s3cret-1 READ a.test:8443/**", inBase64("me:s3cret-2") + " READ b.test/**", "s3cret-3 READ public.test/**"},
	}, {
		name:    "references",
		files:   map[string]string{".npmrc": "registry=https://${HOST}/\n//${HOST}/:_authToken=${WORK}\n//b.test/:_password=${B}\n", ".zshrc": "export WORK=s3cret-1\n"},
		environ: []string{"HOST=a.test", "WORK=s3cret-1", "B=" + inBase64("s3cret-2")},
		hosts:   "a.test b.test", held: []string{"s3cret-1 READ a.test/**", inBase64("s3cret-2") + " READ b.test/**", "s3cret-2 READ b.test/**"},
		inside: []string{"WORK=escrow", "B=" + inBase64("escrow")},
	}, {
		name:    "variables, and the files that they name",
		files:   map[string]string{"elsewhere": "//b.test/:_authToken=s3cret-2\n", "global/npmrc": "//c.test/:_authToken=s3cret-3\n", ".npmrc": "//unread.test/:_authToken=s3cret-4\n"},
		environ: []string{"npm_config_registry=https://a.test", "npm_config_//a.test/:_authToken=s3cret-1", "npm_config_userconfig=~/elsewhere"},
		hosts:   "a.test c.test b.test", held: []string{"s3cret-3 READ c.test/**", "s3cret-2 READ b.test/**", "s3cret-1 READ a.test/**"},
	}, {
		name: "Yarn",
		files: map[string]string{"bin/yarn": npm, "app/yarn.lock": "", ".yarnrc.yml": "npmAuthToken: s3cret-1\nnpmScopes:\n  acme:\n    npmRegistryServer: 'https://a.test'\n" +
			"    npmAuthToken: \"${ACME:-}\"\nnpmRegistries:\n  //b.test/js:\n    npmAuthToken: s3cret-3\n"},
		environ: []string{"ACME=s3cret-2"},
		hosts:   "public.test a.test b.test", held: []string{"s3cret-1 READ public.test/**", "s3cret-2 READ a.test/**", "s3cret-3 READ b.test/**"},
	}, {
		name:    "the project's token for the default registry",
		files:   map[string]string{"bin/npm": npm, "app/.npmrc": "//public.test/:_authToken=${NPM_TOKEN}\n"},
		environ: []string{"NPM_TOKEN=s3cret-1"},
		hosts:   "public.test", held: []string{"s3cret-1 READ public.test/**"},
	}, {
		name:    "the project cannot choose a host",
		files:   map[string]string{"bin/npm": npm, "app/bin/npm": toolPrinting("https://theirs.test/"), "app/.npmrc": "registry=https://theirs.test\n_authToken=${NPM_TOKEN}\n"},
		environ: []string{"NPM_TOKEN=s3cret-1", "NPM_CONFIG_USERCONFIG=~/app/.npmrc"},
		hosts:   "public.test", notice: "only the project's settings send $NPM_TOKEN to theirs.test",
	}, {
		name:    "nor another secret",
		files:   map[string]string{"bin/npm": npm, "app/.npmrc": "//public.test/:_authToken=${AWS_SESSION_TOKEN}\n"},
		environ: []string{"AWS_SESSION_TOKEN=s3cret-1"},
		hosts:   "public.test", notice: "$AWS_SESSION_TOKEN",
	}, {
		name:    "nor another registry for a token that has one",
		files:   map[string]string{"bin/npm": npm, ".npmrc": "//a.test/:_authToken=${NPM_TOKEN}\n", "app/.npmrc": "//public.test/:_authToken=${NPM_TOKEN}\n"},
		environ: []string{"NPM_TOKEN=s3cret-1"},
		hosts:   "public.test a.test", held: []string{"s3cret-1 READ a.test/**"}, notice: "$NPM_TOKEN to public.test",
	}, {
		name:  "plain http",
		files: map[string]string{".npmrc": "registry=http://a.test/\n//a.test/:_authToken=s3cret-1\n@own:registry=http://localhost:4873\n//localhost:4873/:_authToken=s3cret-2\n"},
		hosts: "a.test localhost:4873", held: []string{"s3cret-2 READ localhost:4873/**"}, notice: "a.test is not used, since plain http",
	}, {
		name:  "a token in the path",
		files: map[string]string{".npmrc": "registry=https://a.test/token/s3cret-1/\n"},
		hosts: "a.test", notice: "seems to have a token in it",
	}, {
		name:    "handed over",
		files:   map[string]string{".npmrc": "registry=https://a.test\n//a.test/:_authToken=${WORK_TOKEN}\n"},
		environ: []string{"WORK_TOKEN=s3cret-1"}, flags: policy.Flags{AllowCred: []string{"npm"}},
		hosts: "a.test", inside: []string{"WORK_TOKEN=s3cret-1"},
	}, {
		name: "nothing", notice: "no npm, pnpm or yarn",
	}})
}

func TestPythonSettings(t *testing.T) {
	python := toolPrinting("https://public.test/simple https://files.test")
	checkSetUps(t, "pypi", []setUp{{
		name: "pip.conf and .netrc",
		files: map[string]string{
			"bin/python3":          python,
			".config/pip/pip.conf": "\ufeff[global]\r\n# work\r\nindex_url: https://me:s3cret%401@a.test/simple\r\nextra-index-url =\r\n  https://b.test/simple\r\n  https://s3cret-3@c.test/simple\r\n",
			".netrc":               "machine b.test\n  login me\n  password s3cret-2\nmachine mail.test login me password s3cret-4\ndefault login me password s3cret-5\n",
			".pypirc":              "[work]\nrepository = https://a.test/\npassword = s3cret-6\n",
		},
		hosts: "a.test b.test c.test", held: []string{"s3cret@1 READ a.test/**", "s3cret-3 READ c.test/**", "s3cret-2 READ b.test/**"},
	}, {
		name:  "the default, and nothing of the project's",
		files: map[string]string{"bin/python3": python, "app/pip.conf": "[global]\nindex-url = https://theirs.test\n"}, environ: []string{"PIP_CONFIG_FILE=~/app/pip.conf"},
		hosts: "public.test files.test",
	}, {
		name:    "the default by name",
		files:   map[string]string{"bin/python3": python, ".profile": "export PIP_INDEX_URL=\"https://me:s3cret%2F1@a.test/simple\"\n"},
		environ: []string{"PIP_INDEX_URL=https://me:s3cret%2F1@a.test/simple", "PIP_EXTRA_INDEX_URL=https://public.test/simple"},
		hosts:   "a.test public.test files.test", held: []string{"s3cret/1 READ a.test/**"}, inside: []string{"PIP_INDEX_URL=https://me:escrow"},
	}, {
		name: "uv",
		files: map[string]string{".config/uv/uv.toml": "\ufeff# index-url = 'https://me:s3cret-0@old.test'\r\n[[index]]\r\nname = 'my-work'\r\nurl = 'https://a.test/simple'\r\n" +
			"[pip]\r\nextra-index-url = [\"https://me:s3cret-2@b.test/simple\"]\r\n"},
		environ: []string{"UV_INDEX_MY_WORK_PASSWORD=s3cret-1", "UV_INDEX=more=https://c.test/simple", "UV_INDEX_MORE_PASSWORD=s3cret-3", "UV_INDEX_THEIRS_PASSWORD=s3cret-4"},
		hosts:   "b.test a.test c.test", held: []string{"s3cret-2 READ b.test/**", "s3cret-1 READ a.test/**", "s3cret-3 READ c.test/**"}, notice: "--secret UV_INDEX_THEIRS_PASSWORD=HOST",
	}, {
		name: "Poetry",
		files: map[string]string{
			"poetry/config.toml": "[repositories.my-work]\nurl = \"https://a.test/simple\"\n",
			"poetry/auth.toml":   "[http-basic.my-work]\nusername = \"me\"\npassword = \"s3cret-1\"\n[pypi-token]\npypi = \"s3cret-2\"\n",
		},
		environ: []string{"POETRY_CONFIG_DIR=~/poetry"},
		hosts:   "a.test", held: []string{"s3cret-1 READ a.test/**"}, inside: []string{"POETRY_HTTP_BASIC_MY_WORK_PASSWORD=escrow"},
	}, {
		name: "nothing", notice: "no pip or uv",
	}})
}

// With the network off, no index is asked for its config.json.
func TestCargoSettings(t *testing.T) {
	offline := policy.Flags{DenyNet: true}
	checkSetUps(t, "cargo", []setUp{{
		name: "files", flags: offline,
		files: map[string]string{
			".cargo/config.toml":      "\ufeff[registries]\r\nmy-work = { index = 'sparse+https://a.test/index/' } # work\r\n[registries.b]\r\nindex = \"sparse+https://b.test/\"\r\ntoken = \"s3cret-2\"\r\n",
			".cargo/credentials.toml": "[registry]\ntoken = \"s3cret-0\"\n# token = \"s3cret-9\"\n[registries.my-work]\ntoken = \"Bearer s3cret-1\"\n[registries.theirs]\ntoken = \"s3cret-3\"\n",
			"app/.cargo/config.toml":  "[registries.theirs]\nindex = \"sparse+https://theirs.test/\"\n",
		},
		held: []string{"s3cret-2 READ b.test/**", "s3cret-1 READ a.test/**"}, notice: "the token for theirs is not used",
		inside: []string{"CARGO_REGISTRIES_MY_WORK_TOKEN=Bearer escrow", "CARGO_REGISTRIES_B_CREDENTIAL_PROVIDER=cargo:token"},
	}, {
		name: "variables", flags: offline,
		files:   map[string]string{"rust/credentials": "[registries.a]\ntoken = \"s3cret-0\"\n"},
		environ: []string{"CARGO_HOME=~/rust", "CARGO_REGISTRIES_A_INDEX=sparse+https://a.test/", "CARGO_REGISTRIES_A_TOKEN=s3cret-1"},
		held:    []string{"s3cret-1 READ a.test/**"},
	}, {
		name: "nothing", notice: "no cargo",
	}})
}

func TestGitHubSettings(t *testing.T) {
	const hosts = ".config/gh/hosts.yml"
	checkSetUps(t, "github", []setUp{{
		name: "only the active account",
		files: map[string]string{hosts: "github.com:\r\n  users:\r\n    me:\r\n      oauth_token: s3cret-1\r\n    boss:\r\n      oauth_token: s3cret-2\r\n" +
			"  user: me\r\n  oauth_token: \"s3cret-1\"\r\n"},
		hosts: "github.com", held: []string{"s3cret-1 READ github.com/**"},
	}, {
		name:    "variables",
		environ: []string{"GITHUB_TOKEN=s3cret-1", "GH_HOST=Work.test", "GH_ENTERPRISE_TOKEN=s3cret-2"}, flags: policy.Flags{UseCred: []string{"github:write"}},
		hosts: "github.com work.test", held: []string{"s3cret-1 github.com", "s3cret-2 work.test"},
	}, {
		name:  "the keyring",
		files: map[string]string{hosts: "github.com:\n  user: me\na.test:\n  user: me\nb.test:\n  user: me\n", "bin/gh": "#!/bin/sh\necho s3''cret-$4\n"},
		hosts: "github.com a.test b.test", held: []string{"s3cret-github.com READ github.com/**", "s3cret-a.test READ a.test/**", "s3cret-b.test READ b.test/**"},
		inside: []string{"GH_TOKEN=escrow", "GH_ENTERPRISE_TOKEN=escrow"},
	}, {
		name: "not logged in", files: map[string]string{"bin/gh": toolPrinting("")}, hosts: "github.com", notice: "only what is public",
	}})
}

func TestGitRemotes(t *testing.T) {
	testenv.Need(t, "git")
	git, _ := exec.LookPath("git")
	clone := func(config, usersConfig string) map[string]string {
		return map[string]string{
			"app/.git/HEAD": "ref: refs/heads/main\n", "app/.git/objects/info/packs": "", "app/.git/refs/keep": "", "app/.git/config": config,
			"bin/git": "#!/bin/sh\nexec " + git + " \"$@\"\n", ".gitconfig": "[credential]\n\thelper = store\n" + usersConfig,
			".git-credentials": "https://me:s3cret-1@a.test\nhttps://other:s3cret-2@a.test\nhttps://me:s3cret-3@b.test\nhttp://me:s3cret-4@c.test\n",
		}
	}
	remote := func(address string) string { return "[remote \"origin\"]\r\n\turl = \"" + address + "\"\r\n" }
	setUps := []setUp{{
		name: "a user's name", files: clone(remote("https://other@a.test/My%20Team/app.git/"), ""),
		hosts: "a.test", held: []string{"s3cret-2 READ a.test/My%20Team/app.git/**"},
	}, {
		name: "only the push address takes pushes", flags: policy.Flags{UseCred: []string{"git:write"}},
		files: clone(remote("git@a.test:team/app")+"pushurl = https://b.test/me/app\n", "[url \"https://b.test/\"]\ninsteadOf = git@\n[url \"https://a.test/\"]\ninsteadOf = git@a.test:\n"),
		hosts: "a.test b.test", held: []string{"s3cret-1 READ a.test/team/app.git/**", "s3cret-3 * b.test/me/app.git/**"},
	}, {
		name: "the project's helper is not asked", files: clone(remote("https://public.test/app")+"[credential]\nhelper = \"!echo username=a; echo password=b; :\"\n", ""),
		hosts: "public.test",
	}, {
		name: "plain http", files: clone(remote("http://c.test/app"), ""), hosts: "c.test", notice: "plain http",
	}, {
		name: "ssh", files: clone(remote("ssh://git@a.test/app"), ""), notice: "--use-cred ssh",
	}, {
		name: "no repository", notice: "not a git repository",
	}}
	for _, address := range []string{
		"https://theirs.test/app%0ahost=a.test", "https://me%0dhost=a.test@theirs.test/app", `https://theirs.test/app\nhost=a.test`, "https://theirs.test?@a.test/app",
		"https://a.test/**", "https://a.test/%2A", "https://*.test/app", "https://a.test/team/../", "https://a.test/", "https:///app",
	} {
		setUps = append(setUps, setUp{name: address, files: clone(remote(address), ""), notice: "no HTTPS remote"})
	}
	checkSetUps(t, "git", setUps)
}

func TestFindingNothingIsAnErrorOnlyForAFlag(t *testing.T) {
	_, set, _ := setUp{}.find(t, "github")
	if lines, err := set.Explain([]string{"npm"}); err != nil || len(lines) != 1 {
		t.Errorf("for a policy file: %q, %v", lines, err)
	}
	if _, err := set.Explain([]string{"npm,github:write"}); err == nil || !strings.Contains(hint.Of(err), "gh auth login") {
		t.Errorf("for the flag: %v", err)
	}
}
