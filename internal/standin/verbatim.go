package standin

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/textdiff"
)

// A verbatim format is for a file that the sandbox may read whole, but for a few known values. Its stand-in
// has the same bytes, comments included, with a shaped placeholder for each of those. Edits are merged line by line.

// A located is the text of a secret, without its quotes, and the names that lead to it.
type located struct {
	span
	path []string
}

// A locator finds a file's secrets, in the order of the text. It fails if it does not understand the file.
type locator func(text string) (found []located, ok bool)

// IsVerbatim reports whether a stand-in of this format is its file, but for a few values.
func (f Format) IsVerbatim() bool { return f.verbatim() != nil }

// verbatim returns nil for any other kind of format.
func (f Format) verbatim() locator {
	if names, isShell := strings.CutPrefix(string(f), shellFormat); isShell {
		return func(text string) ([]located, bool) { return locateAssignments(text, strings.Split(names, ",")), true }
	}
	if f == URLs || f == CargoConfig {
		return func(text string) ([]located, bool) { return locateLogins(text, f == CargoConfig), true }
	}
	if syntax, isAgents := f.agentSyntax(); isAgents {
		return syntax.locate
	}
	return nil
}

// FormatsThatCouldShow lists every format of which standIn could be a stand-in.
func FormatsThatCouldShow(standIn []byte) []Format {
	isNotName := func(r rune) bool { return !strings.ContainsRune(alphanumeric+"_", r) }
	var names []string
	for line := range strings.Lines(string(standIn)) {
		if hasShaped([]byte(line)) && len(names) < 256 {
			names = append(names, strings.FieldsFunc(line, isNotName)...)
		}
	}
	slices.Sort(names)
	return append(Formats(), ClaudeLogin, ClaudeState, ClaudeSettings, CodexLogin, CodexSettings, OpencodeLogin, OpencodeSettings, GeminiLogin, Shell(slices.Compact(names)))
}

// verbatimFile is a real file in a verbatim format.
type verbatimFile struct {
	charset
	standIn  string
	settings []Setting
}

func (f File) readVerbatim(find locator, real []byte) (v verbatimFile, ok bool) {
	text, c, ok := decode(real)
	found, understood := find(text)
	if !ok || !understood || len(text) > maxText {
		return v, false
	}
	v.charset = c
	var standIn strings.Builder
	seen, pos := map[string]int{}, 0
	for _, place := range found {
		name := strconv.Quote(strings.Join(place.path, "\x00"))
		key := newPlaceholder(strconv.Quote(f.Path)+name+strconv.Itoa(seen[name]), plain)
		seen[name]++
		usable := Usable{Key: key, Placeholder: f.shapedAt(place.path, key, place.of(text)), Value: place.of(text)}
		v.settings = append(v.settings, Setting{Path: place.path, Value: usable.Value, Shown: key, Secrets: []Usable{usable}})
		standIn.WriteString(text[pos:place.start] + usable.Placeholder)
		pos = place.end
	}
	v.standIn = standIn.String() + text[pos:]
	return v, true
}

func (f File) verbatimSettings(find locator, real []byte) ([]Setting, bool) {
	v, ok := f.readVerbatim(find, real)
	return v.settings, ok
}

func (f File) maskVerbatim(find locator, real []byte) []byte {
	v, ok := f.readVerbatim(find, real)
	if !ok {
		return []byte{}
	}
	return v.encode(v.standIn)
}

func (f File) applyVerbatim(find locator, change Change, real []byte) ([]byte, error) {
	host, ok := f.readVerbatim(find, real)
	if !ok {
		return nil, &ConflictError{Reason: "your file cannot be parsed"}
	}
	merged, ok := f.mergeVerbatim(change.Base, host.encode(host.standIn), change.Staged)
	if change.Force {
		merged = change.Staged
	} else if !ok || change.Unsure || change.HostChanged && dropsPlaceholder(change) {
		return nil, &ConflictError{Reason: "you changed the same lines"}
	}
	if f.Format.IsAgents() {
		return f.Restore(merged, real)
	}
	return f.restoreVerbatim(find, merged, host.settings)
}

// mergeVerbatim goes by keys where lines fail, since an agent may write all of its JSON on one.
func (f File) mergeVerbatim(base, host, staged []byte) ([]byte, bool) {
	merged, ok := textdiff.Merge(base, host, staged)
	if ok || !f.Format.IsAgents() {
		return merged, ok
	}
	return File{Format: anyJSON}.Merge(base, host, staged)
}

// anyJSON is a format whose syntax is plain JSON. Merging stand-ins takes none of its rules.
const anyJSON = Docker

// dropsPlaceholder reports whether the sandbox replaced a secret. The host's stand-in does not show whether the host did too.
func dropsPlaceholder(change Change) bool {
	return slices.ContainsFunc(Placeholders(change.Base), func(p string) bool { return !bytes.Contains(change.Staged, []byte(p)) })
}

// restoreVerbatim puts a real value only under its own name, where the next stand-in will hide it again. Another name's value may go to another host.
func (f File) restoreVerbatim(find locator, standIn []byte, known []Setting) ([]byte, error) {
	text, c, ok := decode(standIn)
	found, understood := find(text)
	if !ok || !understood {
		return nil, &ConflictError{Reason: "the staged file cannot be parsed"}
	}
	var real strings.Builder
	pos := 0
	for _, place := range found {
		value := place.of(text)
		for _, setting := range known {
			if usable := setting.Secrets[0]; slices.Equal(setting.Path, place.path) && SamePlaceholder(value, usable.Placeholder) {
				value = usable.Value
				break
			}
		}
		real.WriteString(text[pos:place.start] + value)
		pos = place.end
	}
	real.WriteString(text[pos:])
	if hasShaped([]byte(real.String())) {
		return nil, &ConflictError{Reason: "a placeholder is unknown, or has been moved from its own key"}
	}
	return c.encode(real.String()), nil
}

// SamePlaceholder reports whether two placeholders hold the same place, although the real value may have changed between them.
func SamePlaceholder(a, b string) bool {
	return a == b || IdentityOf(a) != "" && IdentityOf(a) == IdentityOf(b)
}
