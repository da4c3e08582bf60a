package agent

import (
	"maps"
	"slices"
	"strconv"
)

// A file of logins has an object for each provider. Its tokens belong together, so a login goes whole or not at all.

// HoldsLogins reports whether the routine state must reach the host even while the file waits for review.
func (s Settings) HoldsLogins() bool { return s.loginTypes != nil }

// sealUnknownLogins makes each login of another type a single value, no part of which is routine.
func (s Settings) sealUnknownLogins(document *node) {
	for name, login := range document.members {
		if kind := login.members["type"]; kind == nil || !slices.Contains(s.loginTypes, kind.String()) {
			document.members[name] = &node{leaf: []byte(login.String())}
		}
	}
}

func (s Settings) carryLogins(into, from *node, hostChanged bool) {
	for _, name := range slices.Concat(into.keys, from.keys) {
		switch ours, theirs := into.members[name], from.members[name]; {
		case !maps.Equal(s.reviewableIn(ours, name), s.reviewableIn(theirs, name)):
		case theirs == nil:
			if !hostChanged {
				into.remove(name)
			}
		// A refresh token works once, so of two versions only the later one is of any use.
		case ours == nil || !hostChanged || expiry(theirs) > expiry(ours):
			into.set(name, theirs)
		}
	}
}

func expiry(login *node) (time float64) {
	if expires := login.members["expires"]; expires != nil {
		time, _ = strconv.ParseFloat(expires.String(), 64)
	}
	return time
}
