package gitrepo

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// routes say where a configuration sends fetches and pushes. Only the keys that
// may be set without a second look are in it: a change to any other is risky anyway.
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

// urls gives the places that a key leads to, which names a remote or is a URL itself. Unset, it means origin.
func (r routes) urls(key string) []string {
	name := r.last(key)
	if urls := r.values["remote."+cmp.Or(name, "origin")+".url"]; len(urls) > 0 || name == "" {
		return urls
	}
	return []string{name}
}

// redirection names a key by which a remote or a branch that the user already had would fetch from,
// or push to, another place, or gives "". kept lists such branches that may have no setting.
func redirection(before, after []setting, kept []string) string {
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
		// With no origin it had no one place, but it went to a remote that the user had.
		if name := now.last(remote); len(was) == 0 && !slices.Contains([]string{"", ".", "origin"}, name) && len(old.values["remote."+name+".url"]) == 0 && old.hasRemote() {
			return remote
		}
		if is := now.values[merge]; len(is) > 0 && !slices.Equal(is, old.values[merge]) && !slices.Equal(is, []string{branchPrefix + branch}) && len(was) > 0 {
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
	if key := redirection(r.configWith(home, file, before), r.configWith(home, file, after), kept); key != "" {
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
