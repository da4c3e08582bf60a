package agent

import (
	"maps"
	"slices"
	"strconv"
)

// A file of opencode's logins has an object for each provider. A login's tokens belong together, so it is copied whole or not at all.

// A "wellknown" login has opencode fetch settings, and other keys say which server a login is for.
var opencodeLogins = Settings{loginTypes: []string{`"api"`, `"oauth"`}, routine: []string{"*.type", "*.key", "*.access", "*.refresh", "*.expires", "*.accountId"}}

// collapseUnknown turns a login whose type is not in loginTypes into a single value, so that no part of it is routine.
func (s Settings) collapseUnknown(login *node) *node {
	if kind := login.at("type"); login == nil || kind != nil && slices.Contains(s.loginTypes, kind.String()) {
		return login
	}
	return &node{leaf: []byte(login.String())}
}

// HoldsLogins reports whether the routine state must reach the host even while the file waits for review.
func (s Settings) HoldsLogins() bool { return s.loginTypes != nil }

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
