package standin

import "strings"

const dockerSettings = `credsStore currentContext detachKeys experimental stackOrchestrator cliPluginsExtraDirs pruneFilters`

func dockerRule(path []string) rule {
	top, name := path[0], path[len(path)-1]
	switch {
	case len(path) == 1 && (strings.HasSuffix(top, "Format") || top == "pruneFilters"):
		return func(value string) []part { return wholeUnless(!looksRandom(value), value) }
	case len(path) == 1 && listed(dockerSettings, top), len(path) == 2 && listed("credHelpers aliases features", top):
		return setting
	case len(path) == 2 && top == "HttpHeaders" && name == "User-Agent":
		return setting
	case len(path) != 3:
	case top == "auths" && name == "auth":
		return wholeAs(basicAuth)
	case top == "auths" && listed("username email", name):
		return userName
	case top == "auths" && name == "serveraddress", top == "proxies" && listed("httpProxy httpsProxy ftpProxy allProxy", name):
		return registryURL
	case top == "proxies" && name == "noProxy", top == "plugins" && name == "hooks":
		return setting
	}
	return unknown(name)
}
