package gitrepo

import (
	"cmp"
	"slices"
	"strings"
)

// RemoteAddresses lists the addresses that git fetches from and pushes to, over all the remotes on other machines.
func (r *Repo) RemoteAddresses(home string) (fetch, push []string) {
	settings := r.loadConfig(home, false).settings
	for _, s := range settings {
		switch keyShape(s.key) {
		case "remote.*.pushurl":
			push = append(push, cmp.Or(rewritten(s.value, "url.*.insteadof", settings), s.value))
		case "remote.*.url":
			address := cmp.Or(rewritten(s.value, "url.*.insteadof", settings), s.value)
			fetch = append(fetch, address)
			pushKey := "remote." + subsection(s.key) + ".pushurl"
			if !slices.ContainsFunc(settings, func(other setting) bool { return other.key == pushKey }) {
				push = append(push, cmp.Or(rewritten(s.value, "url.*.pushinsteadof", settings), address))
			}
		}
	}
	isLocal := func(address string) bool { return localPath(address) != "" }
	return slices.DeleteFunc(fetch, isLocal), slices.DeleteFunc(push, isLocal)
}

// rewritten applies the longest match among the settings of one shape. It gives "" if none matches.
func rewritten(address, shape string, settings []setting) (result string) {
	longest := -1
	for _, s := range settings {
		if rest, applies := strings.CutPrefix(address, s.value); applies && keyShape(s.key) == shape && len(s.value) > longest {
			result, longest = subsection(s.key)+rest, len(s.value)
		}
	}
	return result
}
