package registry

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxFile = 8 << 20

// run returns what a tool prints, or "" if it fails.
func (q *query) run(tool string, args ...string) string { return q.tools.Output(q.ctx, tool, args...) }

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
	for _, path := range slices.DeleteFunc(paths, q.tools.InProject) {
		q.add(pick(readRegularFile(path)), "")
	}
}

// addFromProject is addFromUser for files of the project.
func (q *query) addFromProject(pick func(content string) string, names ...string) {
	for _, name := range names {
		q.add(pick(readRegularFile(filepath.Join(q.tools.Root, name))), name)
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
