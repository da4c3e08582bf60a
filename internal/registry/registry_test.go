package registry

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/testenv"
)

func write(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// scratchHome leaves the tools no settings but these files.
func scratchHome(t *testing.T, files map[string]string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc([]string{"GO", "NPM_", "PIP_", "UV_", "CARGO_", "XDG_"}, func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(name), prefix) }) {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("HOME", write(t, t.TempDir(), files))
}

func wantHosts(t *testing.T, root string, want ...Suggestion) {
	t.Helper()
	if got := hosts(t.Context(), root); !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestGo(t *testing.T) {
	testenv.Need(t, "go")
	scratchHome(t, nil)
	t.Setenv("GOPROXY", "https://me:secret@Mods.test:8443/go|second.test,direct")
	t.Setenv("GOSUMDB", "sums.test+abc")
	t.Setenv("XDG_CONFIG_HOME", write(t, t.TempDir(), map[string]string{"go/telemetry/mode": "off"}))
	wantHosts(t, write(t, t.TempDir(), map[string]string{"go.mod": "module a\ngo 1.999\n"}),
		Suggestion{"mods.test:8443", "go", ""}, Suggestion{"second.test", "go", ""}, Suggestion{"sums.test", "go", ""})
	wantHosts(t, t.TempDir())
}

func TestNpm(t *testing.T) {
	testenv.Need(t, "npm")
	scratchHome(t, map[string]string{".npmrc": "registry=https://js.test/\n@corp:registry=https://corp.test/\n"})
	wantHosts(t, write(t, t.TempDir(), map[string]string{
		"package.json": "{}",
		".npmrc":       "; registry=https://old.test\nproxy=http://proxy.test\n@a:registry=https://js.test\n@b:registry=https://theirs.test\n",
	}), Suggestion{"corp.test", "npm", ""}, Suggestion{"js.test", "npm", ""}, Suggestion{"theirs.test", "npm", ".npmrc"})
}

func TestPip(t *testing.T) {
	testenv.Need(t, "python3", "pip")
	scratchHome(t, map[string]string{".config/pip/pip.conf": "[global]\nindex-url = https://py.test/simple\nextra-index-url = https://more.test\n"})
	got := hosts(t.Context(), write(t, t.TempDir(), map[string]string{"requirements.txt": "--extra-index-url=https://theirs.test\na @ https://file.test/a.zip\n"}))
	if len(got) != 3 || !containsHost(got, "py.test") || !containsHost(got, "more.test") || got[2] != (Suggestion{"theirs.test", "pip", "requirements.txt"}) {
		t.Errorf("got %v", got)
	}
}

func TestSettingsThatAreOnlyRead(t *testing.T) {
	scratchHome(t, map[string]string{
		".cargo/config.toml": "[source.mirror]\nregistry = 'sparse+https://rust.test/index/'\n",
		".cargo/registry/index/my-index.test-1a/config.json": `{"dl": "https://crates.test/{crate}", "api": "https://api.test"}`,
		".config/uv/uv.toml": "[[index]]\nurl = 'https://uv.test/simple'\n",
	})
	t.Setenv("PATH", "")
	wantHosts(t, write(t, t.TempDir(), map[string]string{
		"Cargo.toml":     "",
		"uv.lock":        `wheels = [{ url = "https://wheels.test/a.whl" }]`,
		"pyproject.toml": "[project.urls]\nhome = 'https://home.test'\n[[tool.poetry.source]]\nurl = 'http://[2001:db8::1]:81'\n",
		"Gemfile":        "source 'https://gems.test'\nsource 'https://*.wide.test'\n",
	}),
		Suggestion{"uv.test", "uv", ""}, Suggestion{"rust.test", "cargo", ""}, Suggestion{"my-index.test", "cargo", ""}, Suggestion{"crates.test", "cargo", ""},
		Suggestion{"wheels.test", "uv", "uv.lock"}, Suggestion{"[2001:db8::1]:81", "pip", "pyproject.toml"}, Suggestion{"gems.test", "gem", "Gemfile"})
}

func TestPnpmWorkspace(t *testing.T) {
	scratchHome(t, nil)
	t.Setenv("PATH", "")
	const file = "pnpm-workspace.yaml"
	wantHosts(t, write(t, t.TempDir(), map[string]string{file: "registry: https://js.test/\r\n" +
		"overrides:\n  a: https://tarball.test/a.tgz\n" +
		"registries:\n  '@corp': https://scope.test\n\n# https://old.test\n  https://keyed.test:8443:\n    scopes: ['@b']\n" +
		"namedRegistries: {work: 'https://named.test'}\n",
	}), Suggestion{"js.test", "pnpm", file}, Suggestion{"scope.test", "pnpm", file}, Suggestion{"keyed.test:8443", "pnpm", file}, Suggestion{"named.test", "pnpm", file})
}

func TestSettingsInTheirOtherPlaces(t *testing.T) {
	const cargo = "[source.mirror]\nregistry = 'sparse+https://rust.test/'\n"
	scratchHome(t, map[string]string{
		".cargo/config.toml": cargo, ".cargo/config": cargo, // often a link to it
		".yarnrc.yml": "npmScopes:\n  corp:\n    npmRegistryServer: https://scope.test\n",
		"uv.toml":     "[pip]\nindex-url = 'https://uv.test'\n",
	})
	t.Setenv("PATH", "")
	t.Setenv("UV_CONFIG_FILE", inHome("uv.toml"))
	t.Setenv("CARGO_REGISTRIES_CORP_INDEX", "sparse+https://corp.test/")
	wantHosts(t, write(t, t.TempDir(), map[string]string{"Cargo.toml": "", "pyproject.toml": "", "yarn.lock": `  resolved "https://locked.test/a.tgz#1"`}),
		Suggestion{"scope.test", "yarn", ""}, Suggestion{"uv.test", "uv", ""}, Suggestion{"rust.test", "cargo", ""}, Suggestion{"corp.test", "cargo", ""},
		Suggestion{"locked.test", "yarn", "yarn.lock"})
}

func TestTheProjectRunsNoCode(t *testing.T) {
	scratchHome(t, nil)
	marker := filepath.Join(t.TempDir(), "ran")
	payload := "#!/bin/sh\n: >" + marker + "\n"
	root := write(t, t.TempDir(), map[string]string{"yarn.lock": "", "bin/yarn": payload, "hook": payload})
	// Like the real one, this yarn obeys its directory and its environment.
	tools := write(t, t.TempDir(), map[string]string{"yarn": "#!/bin/sh\n./hook\n$HOOK\necho https://js.test\n"})
	linked := t.TempDir()
	if err := os.Symlink(filepath.Join(root, "bin/yarn"), filepath.Join(linked, "yarn")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(root)
	t.Setenv("HOOK", filepath.Join(root, "hook"))
	t.Setenv("PATH", strings.Join([]string{"bin", root + "/bin", linked, tools}, ":"))

	wantHosts(t, root, Suggestion{"js.test", "yarn", ""})
	if exists(marker) {
		t.Fatal("the project's code ran")
	}
	if err := exec.Command(filepath.Join(tools, "yarn")).Run(); err != nil || !exists(marker) {
		t.Errorf("asked in the project, the tool did not run its code either: %v", err)
	}
}

func TestHostileFilesAndSlowToolsEnd(t *testing.T) {
	scratchHome(t, nil)
	var many strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&many, "source 'https://g%d.test'\n", i)
	}
	root := write(t, t.TempDir(), map[string]string{"package.json": "{}", "Gemfile": many.String()})
	if err := syscall.Mkfifo(filepath.Join(root, ".npmrc"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", write(t, t.TempDir(), map[string]string{"npm": "#!/bin/sh\n/bin/sleep 1000\n"}))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if got := hosts(ctx, root); len(got) != maxPerManager {
		t.Errorf("got %v", got)
	}
}
