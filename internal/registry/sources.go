package registry

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const maxFile = 8 << 20

// run returns what a tool prints, or "" if it fails. Neither the tool, nor
// its directory, nor anything in its environment comes from the project.
func (q *query) run(tool string, args ...string) string {
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), q.inProject)
	program := q.findTool(path, tool)
	if program == "" {
		return ""
	}
	cmd := exec.CommandContext(q.ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = append(slices.DeleteFunc(os.Environ(), q.pointsIntoProject),
		"PATH="+strings.Join(path, string(filepath.ListSeparator)),
		// Asking must not download anything.
		"GOTOOLCHAIN=local", "COREPACK_ENABLE_NETWORK=0", "npm_config_update_notifier=false", "npm_config_logs_max=0",
		"NO_COLOR=1", "COLUMNS=1000")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // no terminal to prompt on, and a group to end
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(out)
}

func (q *query) findTool(path []string, tool string) string {
	for _, dir := range path {
		if program, err := exec.LookPath(filepath.Join(dir, tool)); err == nil && !q.inProject(program) {
			return program
		}
	}
	return ""
}

// inProject reports whether path is in the project. A relative path counts as being there.
func (q *query) inProject(path string) bool {
	below := func(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	return !filepath.IsAbs(path) || below(filepath.Clean(path), q.root) || below(resolved(path), resolved(q.root))
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func (q *query) pointsIntoProject(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	return name != "HOME" && (strings.Contains(value, q.root) || strings.Contains(value, resolved(q.root)))
}

// readRegularFile returns the start of a regular file, or "". A repository can link a
// name to a pipe or a device.
func readRegularFile(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxFile)) // what was read is still a suggestion
	return string(content)
}

// addFromUser suggests the hosts in the settings that pick finds in each of the user's files.
func (q *query) addFromUser(pick func(content string) string, paths ...string) {
	for _, path := range slices.DeleteFunc(paths, q.inProject) {
		q.add(pick(readRegularFile(path)), "")
	}
}

// addFromProject is addFromUser for files of the project.
func (q *query) addFromProject(pick func(content string) string, names ...string) {
	for _, name := range names {
		q.add(pick(readRegularFile(filepath.Join(q.root, name))), name)
	}
}

// linesWith picks the lines that set one of the keys, other than comments.
func linesWith(keys ...string) func(string) string {
	return func(content string) string {
		var picked strings.Builder
		for line := range strings.Lines(content) {
			line, _, _ = strings.Cut(line, "#")
			before, _, _ := strings.Cut(line, "://")
			if !strings.HasPrefix(strings.TrimSpace(line), ";") && slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(before, key) }) {
				picked.WriteString(line + "\n")
			}
		}
		return picked.String()
	}
}

// yamlSections picks the top-level keys of a YAML file with all that is indented below them.
func yamlSections(keys ...string) func(string) string {
	return func(content string) string {
		var picked strings.Builder
		wanted := false
		for line := range strings.Lines(content) {
			line, _, _ = strings.Cut(line, "#")
			if line != "" && line[0] > ' ' {
				key, _, _ := strings.Cut(line, ":")
				wanted = slices.Contains(keys, key)
			}
			if wanted { // A URL can be a key itself, and then ends in a colon.
				picked.WriteString(strings.TrimSuffix(strings.TrimSpace(line), ":") + "\n")
			}
		}
		return picked.String()
	}
}
