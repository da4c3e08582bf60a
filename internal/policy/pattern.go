package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
)

// A pathContext has what is needed to expand the variables in a pattern and resolve its symlinks.
type pathContext struct {
	root, cwd, home string
	environ         []string
	resolver
}

func badPattern(at origin, pattern string, cause error) error {
	return at.errorf("bad pattern %s: %w", quoted(pattern), cause)
}

// patterns turns a pattern as written into values for Rule.Pattern.
func (pc *pathContext) patterns(at origin, written string) ([]string, error) {
	if at.name == sourceCatalogue {
		return pc.cataloguePatterns(at, written)
	}
	return pc.patternsAsWritten(at, written)
}

var xdgBases = [...]struct{ usual, variable string }{
	{"~/.config/", "XDG_CONFIG_HOME"},
	{"~/.local/share/", "XDG_DATA_HOME"},
	{"~/.local/state/", "XDG_STATE_HOME"},
	{"~/.cache/", "XDG_CACHE_HOME"},
}

// cataloguePatterns also covers the place to which an XDG variable moves a path.
// The usual place stays, since not every tool obeys the variable.
func (pc *pathContext) cataloguePatterns(at origin, written string) ([]string, error) {
	patterns, err := pc.patternsAsWritten(at, written)
	for _, base := range xdgBases {
		if rest, ok := strings.CutPrefix(written, base.usual); ok && err == nil && getenv(pc.environ, base.variable) != "" {
			var moved []string
			moved, err = pc.patternsAsWritten(at, "$"+base.variable+"/"+rest)
			patterns = appendNew(patterns, moved...)
		}
	}
	// A link to /dev/null, or a variable that names it, is how such a file is turned off.
	return slices.DeleteFunc(patterns, func(pattern string) bool { return pattern == os.DevNull }), err
}

// patternsAsWritten usually returns one pattern. There is none for a builtin whose variable
// is not set, and a second when a file exists whose own name looks like the glob.
func (pc *pathContext) patternsAsWritten(at origin, written string) ([]string, error) {
	written = strings.TrimSpace(written)
	pattern, err := pc.expand(at, written)
	if err != nil || pattern == "" {
		return nil, err
	}
	if err := checkPattern(written); err != nil {
		return nil, badPattern(at, written, err)
	}
	prefix, rest := splitGlob(pattern)
	if rest == "" {
		return []string{Quote(pc.resolve(prefix))}, nil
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
	dir, tail := pc.resolve(prefix), strings.Join(segments, "/")
	switch {
	case tail == "":
		return []string{Quote(dir)}, nil
	case dir == "/" && segments[0] == "**":
		return []string{tail}, nil
	}
	patterns := []string{tree.Join(Quote(dir), tail)}
	// app/[id] is more likely that directory than a character class.
	if plain := tree.Join(dir, tail); strings.Contains(tail, "[") && exists(plain) {
		patterns = append(patterns, Quote(pc.resolve(plain)))
	}
	return patterns, nil
}

// restrictionPatterns is patterns for a deny or a protect. Nobody notices when one of those
// matches nothing, so it refuses likely mistakes and adds the spellings that may have been meant.
func (pc *pathContext) restrictionPatterns(at origin, written string) (all []variant, _ error) {
	written = strings.TrimSpace(written)
	if name := strayVariable(written); name != "" {
		return nil, badPattern(at, written, fmt.Errorf(`%s is not expanded there: only $ROOT, $CWD and ~ are, at the start (a plain $ is written \$)`, name))
	}
	all, err := pc.literalPatterns(at, written)
	if err != nil {
		return nil, err
	}
	slashed := variant{text: written}.then(withSlashes(written), reasonSlashes)
	for _, text := range lookAlikes(slashed.text) {
		guess := slashed.then(text, reasonLookAlike)
		if guess.text == written {
			continue
		}
		patterns, _ := pc.patterns(at, guess.text) // it is only a guess
		for _, pattern := range patterns {
			if !slices.ContainsFunc(all, func(known variant) bool { return known.text == pattern }) {
				all = append(all, variant{pattern, guess.reasons})
			}
		}
	}
	return all, nil
}

// literalPatterns is patterns, as variants that need no reason.
func (pc *pathContext) literalPatterns(at origin, written string) (all []variant, _ error) {
	patterns, err := pc.patterns(at, written)
	for _, pattern := range patterns {
		all = append(all, variant{text: pattern})
	}
	return all, err
}

// strayVariable returns a $NAME or ${NAME} that ends any segment of pattern but the first, or "".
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

// followsProjectLink reports whether a pattern's path goes through a symlink in
// the project. Such a link came with the repository, and is not trusted.
func (pc *pathContext) followsProjectLink(at origin, written string) bool {
	pattern, _ := pc.expand(at, strings.TrimSpace(written)) // patterns has reported any error
	prefix, rest := splitGlob(pattern)
	if strings.Contains(rest, "[") {
		prefix = tree.Join(prefix, rest)
	}
	if pc.resolve(prefix) == prefix {
		return false
	}
	for end := len(prefix); end > 0; end = strings.LastIndexByte(prefix[:end], '/') {
		slash := strings.LastIndexByte(prefix[:end], '/')
		if dir := pc.resolve(prefix[:max(slash, 0)]); tree.Within(dir, pc.root) && !tree.Within(pc.home, pc.root) &&
			pc.resolve(prefix[:end]) != filepath.Join(dir, prefix[slash+1:end]) {
			return true
		}
	}
	return false
}

func (pc *pathContext) variable(name string) (dir string, ok bool) {
	switch name {
	case "~":
		return pc.home, true
	case "$ROOT":
		return pc.root, true
	case "$CWD":
		return pc.cwd, true
	}
	return "", false
}

// expand replaces a leading ~ or variable.
func (pc *pathContext) expand(at origin, written string) (string, error) {
	head, _, _ := strings.Cut(written, "/")
	rest := written[len(head):]
	if dir, ok := pc.variable(head); ok {
		return Quote(dir) + rest, nil
	}
	switch {
	case written == "":
		return "", at.errorf("the pattern is empty")
	case head == "" || head == "**":
		return written, nil
	case head[0] == '$' && strings.HasPrefix(at.name, builtinPrefix):
		if dir := getenv(pc.environ, head[1:]); strings.HasPrefix(dir, "/") {
			return Quote(dir) + rest, nil
		}
		return "", nil
	case head == "$HOME":
		return "", hint.Wrap(at.errorf(`unknown variable "$HOME"`), `did you mean "~"?`)
	case head[0] == '$':
		return "", at.unknownWord("variable", head, []string{"$ROOT", "$CWD", "~"})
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

// resolveFile resolves the name of a policy or ignore file, taking a relative one from dir.
func (pc *pathContext) resolveFile(dir, name string) string {
	head, rest, _ := strings.Cut(name, "/")
	if base, ok := pc.variable(head); ok {
		dir, name = base, rest
	}
	return pc.resolve(absolute(dir, name))
}
