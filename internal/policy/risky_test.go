package policy

import "testing"

func TestRiskyList(t *testing.T) {
	w := newWorld(t)
	w.Environ = append(w.Environ, "ZDOTDIR=/x/zsh", "CODEX_HOME=/x/codex")
	p := w.load()
	for want, names := range map[string][]string{
		riskHookManager: {
			"lefthook.yaml", "lefthook-local.yml", ".config/lefthook.toml", ".lefthook/pre-commit/a.sh", ".lefthook-local.json", "prek.toml",
			".lintstagedrc.json", ".simple-git-hooks.cjs", ".overcommit.yml",
		},
		riskPackageManager: {
			".cargo/config.toml", "web/.npmrc", ".yarnrc.yml", ".yarn/releases/yarn.cjs", ".pnpmfile.cjs", "mise.toml", "mise.local.toml",
			".config/mise/conf.d/a.toml", "~/.config/mise/config.toml", "android/gradle/wrapper/gradle-wrapper.properties",
			".mvn/extensions.xml", "NuGet.Config", "nuget.config", "rust-toolchain.toml", "uv.toml",
		},
		riskAgent: {
			".agents/skills/x/SKILL.md", "~/.agents/skills/x/SKILL.md", ".github/hooks/x.json", "web/.cursor/rules/a.mdc", ".clinerules/a.md",
			"~/.claude/rules/a.md", "~/.codex/AGENTS.override.md", "/x/codex/AGENTS.override.md", "~/CLAUDE.md", "~/.copilot/hooks/a.json",
			".claude/skills/a/node_modules/b.js",
		},
		riskMCP:               {".kiro/settings/mcp.json"},
		"shell start-up file": {"~/.zshenv.zwc", "/x/zsh/.zshrc.zwc"},
		"": {
			"package.json", "pnpm-workspace.yaml", "Makefile", "pyproject.toml", "go.mod", "Cargo.toml", "build.gradle", "AGENTS.md",
			"docs/CLAUDE.md", "docs/lefthook.md", "promise.toml", ".yarn/cache/a.zip", ".kiro/specs/a/tasks.md", ".github/CODEOWNERS",
			"~/.zcompdump.zwc", "node_modules/a/.npmrc", "node_modules/a/lefthook.yml", "node_modules/a/.claude/settings.local.json",
			"node_modules/a/.mcp.json", "vendor/a/.cargo/config.toml", ".venv/lib/python3.13/site-packages/a/.agents/skills/b/SKILL.md",
		},
	} {
		for _, name := range names {
			if got := p.Risk(w.target(name)); got != want {
				t.Errorf("%s: the risk is %q, want %q", name, got, want)
			}
		}
	}
}
