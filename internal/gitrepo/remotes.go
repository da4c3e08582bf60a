package gitrepo

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

const trackingPrefix = "refs/remotes/"

// LocalRemote is a remote on this machine's own file system.
type LocalRemote struct {
	// Tracking is what the names of its remote-tracking refs start with.
	Tracking string
	// GitDirs are the places where git would look for it, in order. None need exist.
	GitDirs []string
}

// LocalRemotes lists the repository's local remotes. config, unless nil, is read in place of its own configuration file.
func (r *Repo) LocalRemotes(home string, config []byte) (remotes []LocalRemote) {
	settings := r.loadConfig(home, true).settings
	if config != nil {
		settings = r.configWith(home, filepath.Join(r.CommonDir, "config"), config)
	}
	for _, s := range settings {
		if shape := keyShape(s.key); shape != "remote.*.url" && shape != "remote.*.pushurl" {
			continue
		}
		for _, address := range withInsteadOf(s.value, settings) {
			if path := localPath(address); path != "" {
				dir := resolveExisting(expandPath(path, home, r.WorkTree))
				remotes = append(remotes, LocalRemote{trackingPrefix + subsection(s.key) + "/", []string{dir + "/.git", dir, dir + ".git/.git", dir + ".git"}})
			}
		}
	}
	return remotes
}

// withInsteadOf gives an address, and whatever insteadOf or pushInsteadOf may make of it.
func withInsteadOf(address string, settings []setting) []string {
	addresses := []string{address}
	for _, s := range settings {
		if shape := keyShape(s.key); shape == "url.*.insteadof" || shape == "url.*.pushinsteadof" {
			if rest, applies := strings.CutPrefix(address, s.value); applies {
				addresses = append(addresses, subsection(s.key)+rest)
			}
		}
	}
	return slices.Compact(addresses)
}

// localPath gives "" for an address that is on another machine.
func localPath(address string) string {
	if rest, isFile := strings.CutPrefix(address, "file://"); isFile {
		_, path, _ := strings.Cut(rest, "/")
		if decoded, err := url.PathUnescape(path); err == nil {
			path = decoded
		}
		return "/" + path
	}
	if before, _, _ := strings.Cut(address, "/"); strings.Contains(before, ":") {
		return ""
	}
	return address
}
