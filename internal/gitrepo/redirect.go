package gitrepo

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// routes say where a configuration sends fetches and pushes. Callers look only at the keys that are harmless to
// set: a change to any other key is risky anyway.
type routes struct {
	values   map[string][]string // by key
	branches map[string]bool     // those with a setting
}

func routesOf(settings []setting) routes {
	r := routes{map[string][]string{}, map[string]bool{}}
	for _, s := range settings {
		r.values[s.key] = append(r.values[s.key], s.value)
		if strings.HasPrefix(keyShape(s.key), "branch.*.") {
			r.branches[subsection(s.key)] = true
		}
	}
	return r
}

func (r routes) last(key string) string {
	if values := r.values[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// urls returns the URLs that a key leads to. The key's value is a remote's name or a URL, and origin if it is unset.
func (r routes) urls(key string) []string {
	name := r.last(key)
	if urls := r.values["remote."+cmp.Or(name, "origin")+".url"]; len(urls) > 0 || name == "" {
		return urls
	}
	return []string{name}
}

// redirectedKey names a key by which a remote or a branch that the user already had would fetch from,
// or push to, another place, or gives "". kept lists such branches that may have no setting.
func redirectedKey(before, after []setting, kept []string) string {
	old, now := routesOf(before), routesOf(after)
	moved := func(was, is []string) bool { return len(was) > 0 && len(is) > 0 && !slices.Equal(was, is) }
	for _, key := range slices.Sorted(maps.Keys(now.values)) {
		switch keyShape(key) {
		case "remote.*.url", "submodule.*.url":
			if moved(old.values[key], now.values[key]) {
				return key
			}
		case "remote.pushdefault", "branch.*.pushremote":
			if old.last(key) != "" && moved(old.urls(key), now.urls(key)) {
				return key
			}
		}
	}
	for branch := range old.branches {
		if now.branches[branch] {
			kept = append(slices.Clip(kept), branch)
		}
	}
	for _, branch := range slices.Sorted(slices.Values(kept)) {
		remote, merge := "branch."+branch+".remote", "branch."+branch+".merge"
		was := old.urls(remote)
		// A branch that followed another of this repository is first published to origin.
		if published := old.last(remote) == "." && now.last(remote) == "origin"; !published && moved(was, now.urls(remote)) {
			return remote
		}
		// With no origin the branch had no fixed URL, but it could only go to a remote that the user had.
		name := now.last(remote)
		isNewRemote := !slices.Contains([]string{"", ".", "origin"}, name) && len(old.values["remote."+name+".url"]) == 0
		if len(was) == 0 && isNewRemote && old.hasRemote() {
			return remote
		}
		upstream := now.values[merge]
		upstreamChanged := len(upstream) > 0 && !slices.Equal(upstream, old.values[merge])
		tracksNamesake := slices.Equal(upstream, []string{branchPrefix + branch})
		if len(was) > 0 && upstreamChanged && !tracksNamesake {
			return merge
		}
	}
	return ""
}

func (r routes) hasRemote() bool {
	for key := range r.values {
		if keyShape(key) == "remote.*.url" {
			return true
		}
	}
	return false
}

// Redirection is the part of ConfigRisk that depends on more than one file: the user's own
// configuration or another of the repository's may hold what a change to file overrides.
// kept lists the user's branches that the sandbox has not deleted.
func (r *Repo) Redirection(home, file string, before, after []byte, kept []string) string {
	if key := redirectedKey(r.configWith(home, file, before), r.configWith(home, file, after), kept); key != "" {
		return configReason("changes", key)
	}
	return ""
}

// harmlessRefspec reports whether a remote's fetch refspec only fills that remote's own tracking refs, each from its namesake.
func harmlessRefspec(remote, refspec string) bool {
	source, target, stores := strings.Cut(strings.TrimPrefix(refspec, "+"), ":")
	if branch, isBranch := strings.CutPrefix(source, branchPrefix); isBranch && stores {
		return target == trackingPrefix+remote+"/"+branch
	}
	// A clone of a single tag names that tag.
	return !stores || source == target && strings.HasPrefix(source, "refs/tags/") && !strings.Contains(source, "*")
}
