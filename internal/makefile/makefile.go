// Package makefile tells which files a makefile builds, without running make.
//
// It understands explicit, pattern and suffix rules, plain variables and included
// files. It skips whatever needs a function or a shell, so it can miss a target,
// but never mistakes a source for a target. A makefile is untrusted input.
//
// Call [Read] for a directory, then [Rules.Builds] for each file.
package makefile

import (
	"path/filepath"
	"strings"
)

// Limits on the work that a makefile can cause.
const (
	maxIncludes  = 64
	maxNesting   = 16
	maxExpansion = 4 << 20 // bytes, in all
	maxPatterns  = 256
)

// Rules are those of the makefile in one directory. Paths are absolute.
type Rules struct {
	dir      string
	targets  map[string]bool
	phony    map[string]bool
	patterns []pattern
}

// A pattern rule builds target from source. Each has a % for the stem.
type pattern struct{ target, source string }

// Read returns the rules that make would use in dir, or nil if it has no makefile.
// read gives a file's contents, or nil.
func Read(dir string, read func(path string) []byte) *Rules {
	for _, name := range []string{"GNUmakefile", "makefile", "Makefile"} {
		data := read(filepath.Join(dir, name))
		if data == nil {
			continue
		}
		rules := &Rules{dir: dir, targets: map[string]bool{}, phony: map[string]bool{}}
		for _, suffix := range []string{".c", ".cc", ".cpp", ".s", ".S"} { // make's own
			rules.patterns = append(rules.patterns, pattern{"%.o", "%" + suffix}, pattern{"%", "%" + suffix})
		}
		p := parser{Rules: rules, read: read, variables: map[string]string{}, budget: maxExpansion}
		p.parse(string(data))
		return rules
	}
	return nil
}

// Builds reports whether a rule has a recipe for path. exists says whether a source is there.
func (r *Rules) Builds(path string, exists func(path string) bool) bool {
	if r.phony[path] || r.targets[path] {
		return !r.phony[path]
	}
	rel, err := filepath.Rel(r.dir, path)
	if err != nil {
		return false
	}
	for _, p := range r.patterns {
		if p.target == "%" && filepath.Ext(rel) != "" {
			continue // such a rule is for programs, and looking for its source would slow every large commit
		}
		// A pattern with no slash applies in every directory.
		dir, name := "", rel
		if !strings.Contains(p.target, "/") {
			dir, name = filepath.Split(rel)
		}
		if stem, ok := stemOf(p.target, name); ok && exists(r.absolute(dir+strings.Replace(p.source, "%", stem, 1))) {
			return true
		}
	}
	return false
}

func (r *Rules) absolute(name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(r.dir, name)
}

func stemOf(pattern, name string) (stem string, ok bool) {
	prefix, suffix, _ := strings.Cut(pattern, "%")
	if stem, ok = strings.CutPrefix(name, prefix); ok {
		stem, ok = strings.CutSuffix(stem, suffix)
	}
	return stem, ok && stem != ""
}
