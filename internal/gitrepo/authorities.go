package gitrepo

import "strings"

// AuthorityPaths returns the files and directories of certificate authorities that these configuration files name, for
// any URL and in any file that they include. A relative path stays relative.
func AuthorityPaths(home string, files ...string) (paths []string) {
	config := hostConfig{home: home, anyCondition: true}
	for _, file := range files {
		config.load(file, 0)
	}
	for _, s := range config.settings {
		section, _, name := splitKey(s.key)
		if section == "http" && s.value != "" && (strings.HasSuffix(name, "sslcainfo") || name == "sslcapath") {
			paths = append(paths, expandPath(s.value, home, ""))
		}
	}
	return paths
}
