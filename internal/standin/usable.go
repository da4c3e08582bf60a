package standin

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
)

// The package works with the plain placeholders, which are the same in every session. Those of the usable
// secrets are exchanged for the session's own as a stand-in is shown, and changed back before an edit is applied.

// Setting is one key of a real file, for a caller that is to use its secrets.
type Setting struct {
	Path  []string // the names, from the top down
	Value string   // the real one
	// Shown is the value with a plain placeholder for each secret.
	Shown   string
	Secrets []Usable
}

// Usable is one secret, in the form in which a program sends it.
type Usable struct {
	// Key is what File.Usable must list for the stand-in to have the Placeholder.
	Key                string
	Placeholder, Value string
	// IsName says that it is the user's name beside a password.
	IsName bool
}

// Settings lists the keys that have a value. It reports whether real could be parsed.
func (f File) Settings(real []byte) (settings []Setting, ok bool) {
	if find := f.Format.verbatim(); find != nil {
		return f.verbatimSettings(find, real)
	}
	m, ok := f.mask(real)
	if !ok {
		return nil, false
	}
	m.doc.root.walk(func(n *node) {
		if n.value == nil {
			return
		}
		setting := Setting{Path: n.path(), Value: n.value.text, Shown: n.value.shown}
		for _, place := range placeholdersIn(n.value.shown) {
			key := place.of(n.value.shown)
			if hidden, isOwn := m.secrets[key]; isOwn {
				usable := hidden.onTheWire(key, hidden.inSession(f.Seed, key))
				usable.IsName = hidden.role == "user" && at(n.value.shown, place.end, ":") && !at(n.value.shown, place.end+1, "@")
				setting.Secrets = append(setting.Secrets, usable)
			}
		}
		settings = append(settings, setting)
	})
	return settings, true
}

// inSession returns what a session is shown in place of the plain placeholder of a usable secret.
func (s secret) inSession(seed, plainPlaceholder string) string {
	if s.shape == plain {
		return Shaped(seed, plainPlaceholder, s.text)
	}
	return newPlaceholder(seed+plainPlaceholder, s.shape)
}

// onTheWire undoes or adds the encoding that a program undoes or adds between the file and a request.
func (s secret) onTheWire(key, shown string) Usable {
	usable := Usable{Key: key, Placeholder: shown, Value: s.text}
	switch {
	case s.shape == encoded:
		placeholder, _ := base64.StdEncoding.DecodeString(shown)
		value, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(s.text, "=")) // what is no base64 fails outside too
		usable.Placeholder, usable.Value = string(placeholder), string(value)
	case s.shape == basicAuth && strings.Contains(s.text, ":"):
		usable.Value = base64.StdEncoding.EncodeToString([]byte(s.text))
	case s.role == "user" || s.role == "password":
		if value, err := url.PathUnescape(s.text); err == nil {
			usable.Value = value
		}
	}
	return usable
}

// forSession returns the stand-in with the session's placeholders for the usable secrets.
func (m *masked) forSession() string {
	text := m.standIn
	for key, hidden := range m.secrets {
		if slices.Contains(m.file.Usable, key) {
			text = strings.ReplaceAll(text, key, hidden.inSession(m.file.Seed, key))
		}
	}
	return text
}

// withPlainPlaceholders undoes forSession. It goes by no list, since the policy may have changed after the stand-in was shown.
func (f File) withPlainPlaceholders(standIn []byte, known ...map[string]secret) []byte {
	text, c, ok := decode(standIn)
	if !ok || !HasPlaceholder([]byte(text)) {
		return standIn
	}
	var pairs []string
	for _, secrets := range known {
		for key, hidden := range secrets {
			pairs = append(pairs, hidden.inSession(f.Seed, key), key)
		}
	}
	return c.encode(strings.NewReplacer(pairs...).Replace(text))
}

// Placeholders lists every placeholder that the file's stand-in can have in this session.
func (f File) Placeholders(real []byte) []string {
	all := Placeholders(f.Mask(real))
	if m, ok := f.mask(real); ok {
		for key, hidden := range m.secrets {
			all = append(all, key, hidden.inSession(f.Seed, key))
		}
	}
	return all
}
