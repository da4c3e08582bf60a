// Package standin makes the stand-in that a sandbox is shown in place of a file that mixes settings
// and secrets, and applies the sandbox's edits of a stand-in to the real file.
//
// A stand-in is the same file without its comments, and with a placeholder for each secret. A
// placeholder is derived from the file's path and the key, so it tells nothing about the value.
// Whatever is not known to be harmless is a secret, and a file with anything in it that is not
// understood has an empty stand-in.
//
//	file := standin.File{Format: standin.Dotenv, Path: ".env"}
//	base := file.Mask(real)
//	// The sandbox reads base and writes staged.
//	updated, err := file.Apply(standin.Change{Base: base, Staged: staged}, real, standin.Secrets{})
//
// Each format has a parser, which gives a tree of keys and their places in the text, and a choice
// of rules, which find the secret parts of a value. Masking, merging and applying work on that tree
// and are the same for all formats. The package does no I/O.
package standin

import (
	"bytes"
	"strings"
)

// Format names a file's syntax, and the tool whose settings it holds.
// Any other name, such as the catalogue's "empty", has no parser and so gives an empty stand-in.
type Format string

const (
	Dotenv     Format = "dotenv"
	Npmrc      Format = "npmrc"      // also pnpm's rc and auth.ini
	Yarnrc     Format = "yarnrc"     // Yarn 1
	YarnrcYAML Format = "yarnrc.yml" // later Yarns, and pnpm's config.yaml
	Pip        Format = "pip"        // pip.conf and .pypirc
	GH         Format = "gh"         // hosts.yml
	Docker     Format = "docker"     // config.json, and the containers tools' auth.json
	Maven      Format = "maven"      // settings.xml
	Gradle     Format = "gradle"     // gradle.properties
	Netrc      Format = "netrc"
)

// Formats lists the formats that have stand-ins.
func Formats() []Format {
	return []Format{Dotenv, Npmrc, Yarnrc, YarnrcYAML, Pip, GH, Docker, Maven, Gradle, Netrc}
}

// MaxSize is the size above which a file has an empty stand-in.
const MaxSize = 1 << 20

// File says how to read one file.
type File struct {
	Format   Format
	Path     string   // goes into each placeholder's identity
	Examples [][]byte // dotenv only: the tracked example files beside it

	// Seed is the session's. Usable lists, by Usable.Key, the secrets whose placeholders are made from it.
	Seed   string
	Usable []string
	// Declared lists the dotenv keys that the user calls secret, however harmless they look.
	Declared []string
}

// Mask returns the stand-in for real, in the same encoding. It is empty if real cannot be parsed.
func (f File) Mask(real []byte) []byte {
	if find := f.Format.verbatim(); find != nil {
		return f.maskVerbatim(find, real)
	}
	m, ok := f.mask(real)
	if !ok {
		return []byte{}
	}
	return m.doc.encode(m.forSession())
}

// Secrets holds what each placeholder stands for. The zero value is empty and ready for use.
type Secrets struct {
	byPlaceholder map[string]secret
}

// Add records the secrets of one file.
func (s *Secrets) Add(f File, real []byte) {
	m, ok := f.mask(real)
	if !ok {
		return
	}
	if s.byPlaceholder == nil {
		s.byPlaceholder = map[string]secret{}
	}
	for placeholder, hidden := range m.secrets {
		s.byPlaceholder[placeholder] = hidden
	}
}

// AnyIn reports whether text holds one of the secrets that have at least minLength bytes.
func (s *Secrets) AnyIn(text []byte, minLength int) bool {
	for _, hidden := range s.byPlaceholder {
		if len(hidden.text) >= minLength && bytes.Contains(text, []byte(hidden.text)) {
			return true
		}
	}
	return false
}

// Merge joins two sides' edits to a stand-in, key by key. All three are stand-in text.
func (f File) Merge(base, host, staged []byte) (merged []byte, ok bool) {
	switch {
	case bytes.Equal(base, staged), bytes.Equal(host, staged):
		return host, true
	case bytes.Equal(base, host):
		return staged, true
	case f.Format.verbatim() != nil:
		return f.mergeVerbatim(base, host, staged)
	}
	hostDoc, ok := f.Format.read(host)
	if !ok {
		return nil, false
	}
	merged, err := merge(f.Format, Change{Base: base, Staged: staged}, hostDoc, nil)
	return merged, err == nil
}

// Change is what a sandbox did to a stand-in.
type Change struct {
	Base, Staged []byte // the stand-in that the sandbox was shown (nil for a new file), and what it made of it
	HostChanged  bool   // the real file has been written since Base was made from it
	Unsure       bool   // the writer may have read an older stand-in than Base
	Force        bool   // where both sides changed a key, the sandbox's side wins
}

// Apply returns the real file with the change applied key by key. real is nil for a new file.
// others has the secrets of other files, for a file that the sandbox moved. The error is a
// *ConflictError.
//
// Force does not help a change that cannot be parsed or written, nor one that moves a secret to
// where the next stand-in would show it.
func (f File) Apply(change Change, real []byte, others Secrets) ([]byte, error) {
	if bytes.Equal(change.Base, change.Staged) {
		return real, nil
	}
	if find := f.Format.verbatim(); find != nil {
		return f.applyVerbatim(find, change, real)
	}
	host, parsed := f.mask(real)
	if !parsed {
		change.Staged = f.withPlainPlaceholders(change.Staged, others.byPlaceholder)
		return f.appendTo(real, change, others)
	}
	change.Base = f.withPlainPlaceholders(change.Base, host.secrets, others.byPlaceholder)
	change.Staged = f.withPlainPlaceholders(change.Staged, host.secrets, others.byPlaceholder)
	return merge(f.Format, change, host.doc, &restorer{host: host, others: others})
}

// ConflictError says why a change cannot be applied. It never contains a value.
type ConflictError struct {
	Keys   []string // as the stand-in spells them; none if the whole file is at fault
	Reason string
}

func (e *ConflictError) Error() string {
	if len(e.Keys) == 0 {
		return e.Reason
	}
	return strings.Join(e.Keys, ", ") + ": " + e.Reason
}
