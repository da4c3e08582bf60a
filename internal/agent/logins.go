package agent

import (
	"maps"
	"slices"
	"strconv"
)

// A file of logins has an object for each provider. A login's tokens belong together, so it is copied whole or not at all.

// HoldsLogins reports whether the routine state must reach the host even while the file waits for review.
func (s Settings) HoldsLogins() bool { return s.loginTypes != nil }

// collapseUnknownLogins turns each login whose type is not in loginTypes into a single value, so that no part of it is routine.
func (s Settings) collapseUnknownLogins(document *node) {
	for name, login := range document.members {
		if kind := login.members["type"]; kind == nil || !slices.Contains(s.loginTypes, kind.String()) {
			document.members[name] = &node{leaf: []byte(login.String())}
		}
	}
}

func (s Settings) mergeLogins(into, from *node, hostChanged bool) {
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
