package registry

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/outside"
)

// Own is what the user's own settings say about one kind of registry.
type Own struct {
	// Type is the word for it in `use-credentials`.
	Type string
	// Hosts are `hosts` entries. They lack a manager's default registry, which only the program knows.
	Hosts []string
	// HasToken says that the settings have a token or a password, and InProject that the project has a manifest for it.
	HasToken, InProject bool
}

// OwnSettings reads the user's settings for npm, pip and cargo. It starts no program.
func OwnSettings(root string, environ []string) []Own {
	env := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		env[strings.ToUpper(name)] = value
	}
	home := func(name string) string { return filepath.Join("/", env["HOME"], name) }
	config, cargo := cmp.Or(env["XDG_CONFIG_HOME"], home(".config")), cmp.Or(env["CARGO_HOME"], home(".cargo"))
	read := func(paths ...string) (content string) {
		for _, path := range slices.DeleteFunc(paths, outside.Tools{Root: root}.InProject) {
			content += readRegularFile(path) + "\n"
		}
		return content
	}
	npmrc := read(cmp.Or(env["NPM_CONFIG_USERCONFIG"], home(".npmrc")))
	pip := read(env["PIP_CONFIG_FILE"], home(".pip/pip.conf"), filepath.Join(config, "pip/pip.conf"), home("Library/Application Support/pip/pip.conf"))
	crates := read(filepath.Join(cargo, "config.toml"), filepath.Join(cargo, "config"))
	cargoTokens := read(filepath.Join(cargo, "credentials.toml"), filepath.Join(cargo, "credentials"))

	describe := func(kind, locations, tokens string, managerNames ...string) Own {
		own, q := Own{Type: kind, HasToken: tokens != "" || hasPassword(locations)}, &query{}
		q.add(locations, "")
		for _, found := range q.found {
			own.Hosts = append(own.Hosts, found.Host)
		}
		own.InProject = slices.ContainsFunc(managers(), func(m manager) bool { return slices.Contains(managerNames, m.name) && m.isUsedIn(root) })
		return own
	}
	return []Own{
		describe("npm", linesWith("registry")(npmrc)+env["NPM_CONFIG_REGISTRY"], linesWith("_auth", "_password")(npmrc), "npm"),
		describe("pypi", linesWith("index-url", "index_url")(pip)+env["PIP_INDEX_URL"]+" "+env["PIP_EXTRA_INDEX_URL"], "", "pip", "uv"),
		describe("cargo", linesWith("index", "registry")(crates), linesWith("token")(cargoTokens), "cargo"),
	}
}

func hasPassword(locations string) bool {
	return slices.ContainsFunc(strings.Fields(locations), func(word string) bool {
		parsed, err := url.Parse(word[max(strings.Index(word, "http"), 0):])
		return err == nil && parsed.User != nil
	})
}
