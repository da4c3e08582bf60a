package standin

import "strings"

// parseYarnrc parses Yarn 1's settings: a key and a value on each line, each with or without quotes.
func parseYarnrc(d *document) bool {
	return d.parseLines("#", func(pos int) (*node, int) {
		key, ok := d.word(pos)
		if !ok {
			return nil, 0
		}
		start := key.end
		if key.quote == "" && strings.HasSuffix(key.text, ":") {
			key = d.unquoted(span{key.start, key.end - 1})
		} else if at(d.text, start, ":") {
			start++
		}
		value, ok := d.word(skip(d.text, start, blanks))
		if !ok || !isNpmKey(key.text) || !at(d.text, start, blanks) || at(d.text, value.start, "#") {
			return nil, 0
		}
		return d.root.add(&node{key: key, value: &value}), value.end
	})
}

// yarnTables are the settings that hold only packages' names, versions and the like.
const yarnTables = `packageextensions logfilters supportedarchitectures catalog catalogs overrides patcheddependencies
	peerdependencyrules alloweddeprecatedversions allowbuilds initeditorconfig`

func yarnYAMLRule(path []string) rule {
	top, name := squash(path[0]), path[len(path)-1]
	switch {
	case len(path) == 1, len(path) == 3 && listed("npmscopes npmregistries networksettings", top):
		if top == "plugins" {
			return setting
		}
		return npmRule(path)
	case top == "registries":
		return registryURL
	case top == "plugins" && name == "checksum":
		return func(value string) []part { return wholeUnless(only(value, hexDigits), value) }
	case listed(yarnTables, top), top == "plugins" && listed("path spec", name):
		return packageSetting
	}
	return unknown(name)
}

// packageSetting is setting for a value that may be a range of versions.
func packageSetting(value string) []part {
	if only(value, decimals+"<>=^~|.x* -") {
		return nil
	}
	return setting(value)
}
