package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/escrow/escrow/internal/tree"
)

// Profile names the agent whose built-in profile r comes from, or returns "".
func (r Rule) Profile() string { return profileOf(r.Source) }

// Profile names the agent whose built-in profile gave v, or returns "".
func (v Verdict) Profile() string { return profileOf(v.Source) }

// Profiles lists the agents whose profiles p holds, by the command's name or by `extends`.
func (p *Policy) Profiles() (names []string) {
	for _, rule := range p.Rules {
		if name := rule.Profile(); name != "" {
			names = appendNew(names, name)
		}
	}
	return names
}

func profileOf(source string) string {
	name, builtin := strings.CutPrefix(source, builtinPrefix)
	if !builtin || !slices.Contains(agents, name) {
		return ""
	}
	return name
}

// ProfileSplitsDir reports whether an agent's profile decides by a wildcard which of the files in dir reach the host.
func (p *Policy) ProfileSplitsDir(dir string) bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool {
		_, literal := r.Literal()
		return !literal && r.Verb != VerbScratch && r.Profile() != "" && tree.Within(dir, r.Prefix())
	})
}

// ProjectWord stands for the ProjectName in a profile's paths.
const ProjectWord = "PROJECT-NAME"

// ProjectName names a directory that is kept for one project.
func ProjectName(root string) string {
	plain := func(char rune) rune {
		if char < utf8.RuneSelf && (unicode.IsLetter(char) || unicode.IsDigit(char)) {
			return char
		}
		return '-'
	}
	name := strings.Map(plain, filepath.Base(root))
	return name[:min(len(name), 40)] + "-" + digest([]byte(root))[:12]
}

// relocate rewrites the usual places of agents' files in text, where a variable has moved them.
func relocate(text string, environ []string) string {
	for _, moved := range [...]struct{ usual, variable, rest string }{
		{"~/.claude.json", "CLAUDE_CONFIG_DIR", "/.claude.json"},
		{"~/.claude", "CLAUDE_CONFIG_DIR", ""},
		{"~/.codex", "CODEX_HOME", ""},
		{"~/.gemini", "GEMINI_CLI_HOME", "/.gemini"},
		{"~/.config/opencode", "XDG_CONFIG_HOME", "/opencode"},
		{"~/.local/share/opencode", "XDG_DATA_HOME", "/opencode"},
		{"~/.local/state/opencode", "XDG_STATE_HOME", "/opencode"},
	} {
		if filepath.IsAbs(getenv(environ, moved.variable)) {
			text = strings.ReplaceAll(text, moved.usual, "$"+moved.variable+moved.rest)
		}
	}
	return text
}

// ProfilePath returns the path that a profile writes as ~/..., for this user.
func ProfilePath(written, home string, environ []string) string {
	head, rest, _ := strings.Cut(relocate(written, environ), "/")
	if variable, moved := strings.CutPrefix(head, "$"); moved {
		home = getenv(environ, variable)
	}
	return filepath.Join(home, rest)
}

// completeProfile adapts an agent's profile to this run's mode, and to where the agent is installed.
func (l *loader) completeProfile(profile *layer) {
	if l.options.Direct {
		// In a direct run nothing in the project can be staged.
		profile.rules = slices.DeleteFunc(profile.rules, func(r Rule) bool { return strings.Contains(r.Text, ":$ROOT/") })
	}
	if AgentFor(l.options.Command) != l.agent {
		return
	}
	for _, path := range l.installedPaths(l.options.Command[0]) {
		profile.rules = slices.Insert(profile.rules, 0, Rule{Verb: VerbRead, Pattern: Quote(path), Text: "read:" + path, Source: builtinPrefix + l.agent})
	}
}

// installedPaths lists what must be readable for a program to start, wherever its installer put it: its package, and its interpreter's.
func (pc *pathContext) installedPaths(command string) (paths []string) {
	for range 2 {
		program := pc.findProgram(command)
		if program == "" {
			break
		}
		paths = append(paths, pc.packageOf(program))
		command = interpreterOf(program)
	}
	return paths
}

// findProgram returns the resolved path of command, or "". It ignores a program in the
// project, since a symlink there could otherwise get any path granted.
func (pc *pathContext) findProgram(command string) string {
	candidates := []string{absolute(pc.cwd, command)}
	if !strings.Contains(command, "/") {
		candidates = nil
		for _, dir := range pc.pathDirs() {
			candidates = append(candidates, tree.Join(dir, command))
		}
	}
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			if tree.Within(filepath.Clean(path), pc.root) && !tree.Within(pc.home, pc.root) {
				return ""
			}
			return pc.resolve(path)
		}
	}
	return ""
}

// packageOf returns the node_modules, Python environment or Homebrew keg that holds program, or else program.
func (pc *pathContext) packageOf(program string) string {
	if before, _, found := strings.Cut(program, "/node_modules/"); found {
		return before + "/node_modules"
	}
	prefix := filepath.Dir(filepath.Dir(program))
	isPackage := slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", "INSTALL_RECEIPT.json"}, func(mark string) bool { return exists(tree.Join(prefix, mark)) })
	if isPackage && !tree.Within(pc.home, prefix) {
		return prefix
	}
	return program
}

func interpreterOf(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 256)
	size, _ := file.Read(head)
	line, _, _ := strings.Cut(string(head[:size]), "\n")
	if line, isScript := strings.CutPrefix(line, "#!"); isScript {
		for word := range strings.FieldsSeq(line) {
			if filepath.Base(word) != "env" && word[0] != '-' {
				return word
			}
		}
	}
	return ""
}
