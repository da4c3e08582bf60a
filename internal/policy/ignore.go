package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// ownIgnoreFile is the only one that was surely written for a sandbox.
const ownIgnoreFile = ".escrowignore"

// ignoreFiles are read from each directory, in this order.
var ignoreFiles = []string{
	".aiderignore", ".aiexclude", ".aiignore", ".augmentignore", ".claudeignore", ".clineignore",
	".codeiumignore", ".continueignore", ".cursorignore", ".geminiignore", ".rooignore", ownIgnoreFile,
}

func isAutoIgnoreSource(source string) bool {
	name, _, _ := strings.Cut(filepath.Base(source), ":")
	return slices.Contains(ignoreFiles, name)
}

// parseIgnore reads git's ignore syntax into rules for the tree at dir.
func parseIgnore(name, content, dir string, list List) ([]Rule, error) {
	var rules []Rule
	at := origin{name: name}
	for line := range strings.SplitSeq(content, "\n") {
		at.line++
		// Files that were joined with cat have a byte order mark in the middle.
		line = trimTrailingSpace(strings.TrimPrefix(line, byteOrderMark))
		if line == "" || line[0] == '#' {
			continue
		}
		if len(rules) >= maxRules {
			return nil, at.errorf("more than the limit of %d rules", maxRules)
		}
		read, err := parseVariants(line, dir, func(text string) (Rule, error) { return ignoreRule(at, text, dir, list) })
		if err != nil && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			return nil, err
		}
		for _, rule := range read {
			// Git never applies its list to its own files: "logs" is not .git/logs.
			rule.SkipsGit = !strings.Contains(line, ".git/")
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// parseVariants returns a rule for line as git reads it, and one for each of its intendedPatterns.
// Only an error in the last variant is returned.
func parseVariants(line, dir string, read func(string) (Rule, error)) (rules []Rule, err error) {
	for _, v := range append([]variant{{text: line}}, intendedPatterns(line, dir)...) {
		var rule Rule
		if rule, err = read(v.text); err == nil {
			rule.Text, rule.Reading = line, v.reading()
			rules = append(rules, rule)
		}
	}
	return rules, err
}

// trimTrailingSpace drops the spaces that end line, unless a backslash keeps one.
func trimTrailingSpace(line string) string {
	trimmed := strings.TrimRight(line, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && len(trimmed) < len(line) {
		return line[:len(trimmed)+1]
	}
	return trimmed
}

func ignoreRule(at origin, line, dir string, list List) (Rule, error) {
	rule := Rule{Verb: VerbDeny, Text: line, Source: at.String(), List: list}
	if len(line) > maxPatternLength {
		return rule, badPattern(at, line, fmt.Errorf("longer than the limit of %d bytes", maxPatternLength))
	}
	pattern, negated := strings.CutPrefix(line, "!")
	if negated {
		rule.Verb = VerbCancel
	}
	pattern, rule.DirsOnly = strings.CutSuffix(pattern, "/")
	segments := strings.Split(strings.TrimPrefix(pattern, "/"), "/")
	for i, segment := range segments {
		err := checkSegment(segment)
		switch {
		case segment == "." && i == 0:
			err = errors.New("./ matches nothing in an ignore file; a leading / anchors a pattern")
		case segment == "" || segment == "." || segment == "..":
			err = errors.New("a name in it is empty, . or .., so it matches nothing")
		case len(segment) > 2 && strings.Trim(segment, "*") == "":
			segments[i] = "**"
		}
		if err != nil {
			return rule, badPattern(at, line, err)
		}
	}
	if last := len(segments) - 1; segments[last] == "**" {
		segments = append(segments, "*")
	}
	if !strings.Contains(pattern, "/") {
		segments = slices.Insert(segments, 0, "**")
	}
	rule.Pattern = tree.Join(Quote(dir), strings.Join(segments, "/"))
	return rule, nil
}

// denyFlagRule reads one -d. Unlike a line of a file, a leading / or ~/ means
// the real file system, and ./ the root.
func (pc *pathContext) denyFlagRule(written string) (Rule, error) {
	at := origin{name: "-d"}
	pattern, negated := strings.CutPrefix(trimTrailingSpace(written), "!")
	dir := pc.root
	if head, _, _ := strings.Cut(pattern, "/"); pattern != "" && slices.Contains([]string{"", "~", ".", "..", "$ROOT", "$CWD"}, head) {
		if head == "." || head == ".." {
			pattern = "$ROOT/" + pattern
		}
		expanded, err := pc.expand(at, pattern)
		if err != nil {
			return Rule{}, err
		}
		prefix, rest := splitGlob(expanded)
		dir, pattern = pc.resolve(prefix), "/"+rest
		if rest == "" {
			dir, pattern = filepath.Dir(dir), "/"+Quote(filepath.Base(dir))
		}
	}
	if negated {
		pattern = "!" + pattern
	}
	return ignoreRule(at, pattern, dir, ProjectList)
}
