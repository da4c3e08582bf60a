package standin

// ghRule chooses the rule for a key in gh's hosts.yml, which has a table of settings for each host.
func ghRule(path []string) rule {
	name := path[len(path)-1]
	switch {
	case len(path) != 2:
	case name == "user":
		return userName
	case listed("git_protocol editor prompt pager browser http_unix_socket", name):
		return setting
	}
	return unknown(name)
}
