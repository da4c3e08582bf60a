package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
)

// A place gives the variables in patterns their values.
type place struct {
	root, cwd, home string
	environ         []string
	resolver
}

func badPattern(at origin, pattern string, cause error) error {
	return at.errorf("bad pattern %s: %w", quoted(pattern), cause)
}

// patterns turns a pattern as written into the form that a Rule holds. That is
// one pattern as a rule, none for a builtin whose variable is not set, and
// more when symlinks or a file named like a glob give it further meanings.
func (pl *place) patterns(at origin, written string) ([]string, error) {
	written = strings.TrimSpace(written)
	pattern, err := pl.expand(at, written)
	if err != nil || pattern == "" {
		return nil, err
	}
	if err := checkPattern(written); err != nil {
		return nil, badPattern(at, written, err)
	}
	prefix, rest := splitGlob(pattern)
	if rest == "" {
		return []string{Quote(pl.resolve(prefix))}, nil
	}
	var segments []string
	for segment := range strings.SplitSeq(rest, "/") {
		if segment == ".." {
			return nil, badPattern(at, written, errors.New(".. cannot follow a wildcard"))
		}
		if segment != "" && segment != "." {
			segments = append(segments, segment)
		}
	}
	// A rule on a directory covers what is below it.
	for len(segments) > 0 && segments[len(segments)-1] == "**" {
		segments = segments[:len(segments)-1]
	}
	dir, tail := pl.resolve(prefix), strings.Join(segments, "/")
	switch {
	case tail == "":
		return []string{Quote(dir)}, nil
	case dir == "/" && segments[0] == "**":
		return []string{tail}, nil
	}
	patterns := []string{tree.Join(Quote(dir), tail)}
	// app/[id] is more likely that directory than a character class.
	if plain := tree.Join(dir, tail); strings.Contains(tail, "[") && exists(plain) {
		patterns = append(patterns, Quote(pl.resolve(plain)))
	}
	return patterns, nil
}

// guardPatterns is patterns for a deny or a protect, which must not miss its mark in silence.
func (pl *place) guardPatterns(at origin, written string) (all []string, _ error) {
	written = strings.TrimSpace(written)
	if name := strayVariable(written); name != "" {
		return nil, badPattern(at, written, fmt.Errorf(`%s is not expanded there: only $ROOT, $CWD and ~ are, at the start (a plain $ is written \$)`, name))
	}
	all, err := pl.patterns(at, written)
	for _, text := range lookAlikes(withSlashes(written)) {
		if text != written && err == nil {
			more, _ := pl.patterns(at, text) // it is only a guess
			all = appendNew(all, more...)
		}
	}
	return all, err
}

// strayVariable returns a $NAME or ${NAME} that ends a name of pattern other than its first.
func strayVariable(pattern string) string {
	_, rest, _ := strings.Cut(pattern, "/")
	for segment := range strings.SplitSeq(rest, "/") {
		before, name, _ := strings.Cut(segment, "$")
		if len(name) > 1 && !strings.HasSuffix(before, `\`) && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_{}") == "" {
			return "$" + name
		}
	}
	return ""
}

// followsProjectLink reports whether the way to a pattern leads over a symlink
// in the project, which came with the repository.
func (pl *place) followsProjectLink(at origin, written string) bool {
	pattern, _ := pl.expand(at, strings.TrimSpace(written)) // patterns has reported any error
	prefix, rest := splitGlob(pattern)
	if strings.Contains(rest, "[") {
		prefix = tree.Join(prefix, rest)
	}
	if pl.resolve(prefix) == prefix {
		return false
	}
	for end := len(prefix); end > 0; end = strings.LastIndexByte(prefix[:end], '/') {
		slash := strings.LastIndexByte(prefix[:end], '/')
		if dir := pl.resolve(prefix[:max(slash, 0)]); tree.Within(dir, pl.root) && !tree.Within(pl.home, pl.root) &&
			pl.resolve(prefix[:end]) != filepath.Join(dir, prefix[slash+1:end]) {
			return true
		}
	}
	return false
}

func (pl *place) variable(name string) (dir string, ok bool) {
	switch name {
	case "~":
		return pl.home, true
	case "$ROOT":
		return pl.root, true
	case "$CWD":
		return pl.cwd, true
	}
	return "", false
}

// expand replaces a leading ~ or variable.
func (pl *place) expand(at origin, written string) (string, error) {
	head, _, _ := strings.Cut(written, "/")
	rest := written[len(head):]
	if dir, ok := pl.variable(head); ok {
		return Quote(dir) + rest, nil
	}
	switch {
	case written == "":
		return "", at.errorf("the pattern is empty")
	case head == "" || head == "**":
		return written, nil
	case head[0] == '$' && strings.HasPrefix(at.name, builtinPrefix):
		if dir := getenv(pl.environ, head[1:]); strings.HasPrefix(dir, "/") {
			return Quote(dir) + rest, nil
		}
		return "", nil
	case head == "$HOME":
		return "", hint.Wrap(at.errorf(`unknown variable "$HOME"`), `did you mean "~"?`)
	case head[0] == '$':
		return "", at.unknown("variable", head, []string{"$ROOT", "$CWD", "~"})
	}
	relative := strings.TrimPrefix(written, "./")
	return "", hint.Wrap(badPattern(at, written, errors.New("it must start with /, ~/, $ROOT, $CWD or **/")),
		"write %s for the one in the project, or %s for any depth", quoted("$ROOT/"+relative), quoted("**/"+relative))
}

// checkPattern refuses what is malformed, and what would match nothing
// although it is a pattern elsewhere.
func checkPattern(written string) error {
	if len(written) > maxPatternLength {
		return fmt.Errorf("longer than the limit of %d bytes", maxPatternLength)
	}
	if !hasGlobSyntax(written) && !strings.ContainsAny(written, "{\x00") {
		return nil
	}
	for segment := range strings.SplitSeq(written, "/") {
		if err := checkSegment(segment); err != nil {
			return err
		}
	}
	if _, choices, _ := cutBraces(written); choices != nil {
		return errors.New(`{a,b} is not expanded: write a rule for each (a plain brace is written \{)`)
	}
	return nil
}

// fromCwd makes a pattern of a flag's path, which may be relative.
func fromCwd(path string) string {
	head, _, _ := strings.Cut(path, "/")
	if slices.Contains([]string{"", "~", "**"}, head) || head[0] == '$' {
		return path
	}
	return "$CWD/" + path
}

// file resolves the name of a policy or ignore file, taking a relative one from dir.
func (pl *place) file(dir, name string) string {
	head, rest, _ := strings.Cut(name, "/")
	if base, ok := pl.variable(head); ok {
		dir, name = base, rest
	}
	return pl.resolve(absolute(dir, name))
}
