package agent

import (
	"maps"
	"slices"

	"github.com/escrow/escrow/internal/standin"
)

// A Saving is a version of a file of logins that the sandbox has written, on its way to the host.
type Saving struct {
	File standin.File
	Real []byte // the host's file as it is now
	// Issued says what a placeholder that came from a login inside stands for: its real value or,
	// once the host's file has that, the stand-in's placeholder. It returns any other text as it is.
	Issued func(placeholder string) string
}

// AsShown returns a version in which each of the host's present logins reads as it does in the host's stand-in.
func (s Saving) AsShown(version []byte) []byte {
	secrets, _ := s.File.Settings(s.Real)
	version = s.File.Respell(version, func(path []string, value string) string {
		for _, secret := range secrets {
			shown := secret.Secrets[0].Placeholder
			if slices.Equal(secret.Path, path) && (standin.SamePlaceholder(s.Issued(value), shown) || s.Issued(value) == secret.Value) {
				return shown
			}
		}
		return value
	})
	if s.File.Format == standin.ClaudeState {
		return version
	}
	document, err := parse(version, false)
	host, hostErr := parse(s.Real, false)
	if err != nil || hostErr != nil {
		return version
	}
	// An expiry belongs to its token. The sandbox's may be that of an earlier one.
	logins, _ := Logins(s.File, s.Real)
	for _, login := range logins {
		if login.expiryPath != nil && document.at(login.Access.path...).equals(leafOf(login.Access.Placeholder)) {
			if expiry := host.at(login.expiryPath...); expiry != nil && !expiry.equals(document.at(login.expiryPath...)) {
				document.put(login.expiryPath, expiry)
				version = document.indented(version)
			}
		}
	}
	return version
}

// Apply returns the host's file with the changes to logins that lie between base and staged, or nil if that changes nothing.
// It has real values in place of all placeholders. For a file that the sandbox has removed, staged is empty.
func (s Saving) Apply(base, staged []byte) ([]byte, error) {
	was, baseErr := parse(s.AsShown(base), false)
	now, err := parse(s.AsShown(staged), false)
	host, hostErr := parse(s.File.Mask(s.Real), false)
	if _, understood := s.File.Settings(s.Real); err != nil || hostErr != nil || !understood {
		return nil, ErrUnparsed
	}
	if baseErr != nil {
		was = newObject()
	}
	before := host.String()
	for _, key := range slices.Concat(was.keys, now.keys) {
		if s.isLogin(key, host.members[key], now.members[key]) {
			mergeMember(host, was, now, key)
		}
	}
	if host.String() == before {
		return nil, nil
	}
	layout := staged
	if len(s.Real) > 0 {
		layout = s.Real
	}
	return s.File.Restore(s.File.Respell(host.indented(layout), func(_ []string, value string) string { return s.Issued(value) }), s.Real)
}

// isLogin reports whether the change to a member of the file is to nothing but a login.
func (s Saving) isLogin(key string, onHost, staged *node) bool {
	switch s.File.Format {
	case standin.ClaudeState:
		return key == "primaryApiKey"
	case standin.OpencodeLogin:
		return maps.Equal(opencodeLogins.reviewableIn(opencodeLogins.collapseUnknown(onHost), key), opencodeLogins.reviewableIn(opencodeLogins.collapseUnknown(staged), key))
	default:
		return true
	}
}

// LeavesSettings reports whether the sandbox has changed more than Apply gives the host. It is not for Claude Code's state, which is one of its Settings.
func (s Saving) LeavesSettings(base, staged []byte) bool {
	shown := s.File.Mask(s.Real)
	return s.File.Format == standin.OpencodeLogin && !opencodeLogins.Same(s.AsShown(base), s.AsShown(staged)) && !opencodeLogins.Same(shown, s.AsShown(staged))
}

// mergeMember gives host what has changed of one member between was and now.
func mergeMember(host, was, now *node, key string) {
	old, changed, ours := was.members[key], now.members[key], host.members[key]
	switch {
	case old.equals(changed):
	case changed == nil:
		host.remove(key)
	case old == nil || ours == nil || old.leaf != nil || ours.leaf != nil || changed.leaf != nil:
		host.set(key, changed)
	default:
		for _, inner := range slices.Concat(old.keys, changed.keys) {
			mergeMember(ours, old, changed, inner)
		}
	}
}
