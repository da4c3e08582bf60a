package authority

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	wgetName = "wgetrc"
	curlName = ".curlrc"
)

// Settings gives further files for dir, the directory of Files. They are for wget, which has no variable for its
// authorities, and for a curl whose settings win over its variable.
func (r *Roots) Settings(dir string) map[string][]byte {
	s := r.trust().settings
	bundle := filepath.Join(dir, BundleName)
	var wget strings.Builder
	// This file takes the place of the system's, so it repeats what is no secret in that.
	for line := range strings.Lines(string(readFile(cmp.Or(r.user.getenv("SYSTEM_WGETRC"), r.user.etc+"/wgetrc")))) {
		key, value := splitSetting(strings.ToLower(line))
		if key != "" && key[0] != '#' && !strings.Contains(key, "passw") && key != "header" && !strings.Contains(value, "@") {
			wget.WriteString(strings.TrimSpace(line) + "\n")
		}
	}
	wget.WriteString("ca_certificate = " + bundle + "\n")
	if slices.Contains(s.tools, "wget") {
		// The user's own file is read later, and may replace one of the two.
		wget.WriteString("ca_directory = " + dir + "\n")
	}
	files := map[string][]byte{wgetName: []byte(wget.String())}
	if slices.Contains(s.tools, "curl") {
		files[curlName] = []byte("config = " + strconv.Quote(r.user.curlrc()) + "\ncacert = " + strconv.Quote(bundle) + "\n")
	}
	return files
}

// curlrc returns the file that curl reads, or "".
func (u user) curlrc() string {
	for _, path := range []string{
		filepath.Join(u.getenv("CURL_HOME"), ".curlrc"), filepath.Join(u.getenv("XDG_CONFIG_HOME"), "curlrc"),
		filepath.Join(u.home, ".curlrc"), filepath.Join(u.home, ".config/curlrc"),
	} {
		if filepath.IsAbs(path) && exists(path) {
			return path
		}
	}
	return ""
}
