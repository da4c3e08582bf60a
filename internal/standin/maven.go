package standin

import (
	"slices"
	"strings"
)

const mavenSettings = `localRepository pluginGroup activeProfile id name layout mirrorOf mirrorOfLayouts protocol host nonProxyHosts
	privateKey filePermissions directoryPermissions updatePolicy checksumPolicy jdk family arch version missing exists packaging alias`

func mavenRule(path []string) rule {
	name := path[len(path)-1]
	parent := ""
	if len(path) > 1 {
		parent = path[len(path)-2]
	}
	switch {
	case parent == "properties":
		return javaPropertyRule(name)
	case slices.Contains(path, "configuration"):
		// A server's configuration is free in form, and has its HTTP headers.
		if parent == "property" && name == "name" || name == "wagonProvider" {
			return setting
		}
		if name == "value" {
			return whole
		}
	case name == "password", name == "passphrase":
		return mavenPassword
	case name == "username":
		return userName
	case name == "url":
		return registryURL
	case name == "privateKey":
		return func(value string) []part { return wholeUnless(at(value, 0, "/~$") && setting(value) == nil, value) }
	case listed(mavenSettings, name), name == "value" && slices.Contains(path, "activation"):
		return setting
	}
	return unknown(name)
}

// mavenPassword keeps the braces that mark a password as encrypted.
func mavenPassword(value string) []part {
	if len(value) > 2 && strings.HasPrefix(value, "{") && strings.HasSuffix(value, "}") {
		return []part{{span: span{1, len(value) - 1}}}
	}
	return whole(value)
}

// mavenID returns the id of a server, mirror, profile or the like, if the stand-in shows it.
func mavenID(n *node) string {
	for _, child := range n.children {
		if child.key.text == "id" && child.value != nil {
			id := child.value.text
			if mavenRule(child.path())(id) == nil && !strings.Contains(id, prefix) {
				return id
			}
		}
	}
	return ""
}
