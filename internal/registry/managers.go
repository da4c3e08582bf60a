package registry

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

type manager struct {
	name      string
	manifests []string
	ask       func(*query)
}

func managers() []manager {
	return []manager{
		{"go", []string{"go.mod", "go.work"}, askGo},
		{"pnpm", []string{"pnpm-lock.yaml", "pnpm-workspace.yaml"}, askPnpm},
		{"yarn", []string{"yarn.lock", ".yarnrc.yml"}, askYarn},
		{"npm", []string{"package.json"}, askNpm},
		{"uv", []string{"uv.lock", "uv.toml", "pyproject.toml", "requirements.txt"}, askUv},
		{"pip", []string{"pyproject.toml", "requirements.txt", "setup.py", "Pipfile"}, askPip},
		{"cargo", []string{"Cargo.toml"}, askCargo},
		{"gem", []string{"Gemfile"}, askGem},
	}
}

func askGo(q *query) {
	proxies, checksums, _ := strings.Cut(q.run("go", "env", "GOPROXY", "GOSUMDB"), "\n")
	addBare := func(location string) {
		if !strings.Contains(location, "://") && strings.Contains(location, ".") {
			location = "https://" + location
		}
		q.add(location, "")
	}
	for proxy := range strings.FieldsFuncSeq(proxies, func(r rune) bool { return r == ',' || r == '|' }) {
		addBare(proxy)
	}
	// GOSUMDB is "name[+key] [url]".
	if words := strings.Fields(checksums); len(words) > 0 {
		location, _, _ := strings.Cut(words[len(words)-1], "+")
		addBare(location)
	}
}

func askNpm(q *query) {
	var config map[string]any
	if json.Unmarshal([]byte(q.run("npm", "config", "list", "--json")), &config) == nil {
		for _, key := range slices.Sorted(maps.Keys(config)) {
			if location, ok := config[key].(string); ok && (key == "registry" || strings.HasSuffix(key, ":registry")) {
				q.add(location, "")
			}
		}
	}
	q.addFromProject(linesWith("registry"), ".npmrc")
}

// askPnpm leaves .npmrc to npm.
func askPnpm(q *query) {
	q.add(q.run("pnpm", "config", "get", "registry"), "")
	q.addFromProject(yamlSections("registry", "registries", "namedRegistries"), "pnpm-workspace.yaml")
}

func askYarn(q *query) {
	for _, key := range yarnRegistryKeys() {
		q.add(q.run("yarn", "config", "get", key), "")
	}
	// The files have the scopes, and the yarn outside a project is often not the version inside it.
	settings := linesWith("registry", "npmRegistryServer")
	q.addFromUser(settings, inHome(".yarnrc"), inHome(".yarnrc.yml"))
	q.addFromProject(settings, ".yarnrc", ".yarnrc.yml")
	q.addFromProject(linesWith("resolved "), "yarn.lock")
}

// pipIndexes prints the indexes that pip would use. The public index keeps
// its files on a second host, which only pip's own code names.
const pipIndexes = `
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
indexes = [options.index_url, *options.extra_index_urls]
print(*indexes)
if any(PyPI.netloc in index for index in indexes):
    print("https://" + PyPI.file_storage_domain)
`

func askPip(q *query) {
	indexes := q.run("python3", "-I", "-c", pipIndexes)
	if indexes == "" {
		indexes = linesWith("index-url")(q.run("pip", "config", "list"))
	}
	q.add(indexes, "")
	q.addFromProject(linesWith("--index-url", "--extra-index-url", "-i "), "requirements.txt")
	q.addFromProject(tomlValues("source.url", "tool.poetry.source.url", "tool.pdm.source.url"), "Pipfile", "pyproject.toml")
}

// askUv reads uv's settings, which it has no command to print.
func askUv(q *query) {
	for _, name := range []string{"UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"} {
		q.add(os.Getenv(name), "")
	}
	settings := tomlValues("index.url", "index-url", "extra-index-url", "pip.index-url", "pip.extra-index-url")
	q.addFromUser(settings, os.Getenv("UV_CONFIG_FILE"), filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), inHome(".config")), "uv", "uv.toml"), "/etc/uv/uv.toml")
	q.addFromProject(settings, "uv.toml")
	q.addFromProject(tomlValues("tool.uv.index.url", "tool.uv.index-url", "tool.uv.extra-index-url"), "pyproject.toml")
	q.addFromProject(linesWith("registry =", "url ="), "uv.lock")
}

// askCargo reads cargo's settings, which only a nightly cargo prints, and its
// cache, where each index it has used says where its crates are.
func askCargo(q *query) {
	home := cmp.Or(os.Getenv("CARGO_HOME"), inHome(".cargo"))
	settings := tomlValues("source.*.registry", "registries.*.index")
	q.addFromUser(settings, filepath.Join(home, "config.toml"), filepath.Join(home, "config"))
	for _, variable := range os.Environ() {
		if name, index, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CARGO_REGISTRIES_") && strings.HasSuffix(name, "_INDEX") {
			q.add(index, "")
		}
	}
	cache := filepath.Join(home, "registry", "index")
	indexes, _ := os.ReadDir(cache) // none before cargo's first download
	for _, index := range indexes {
		var config struct {
			Download string `json:"dl"`
		}
		if json.Unmarshal([]byte(readRegularFile(filepath.Join(cache, index.Name(), "config.json"))), &config) != nil {
			continue
		}
		// The directory is named host-hash.
		if dash := strings.LastIndexByte(index.Name(), '-'); dash > 0 {
			q.add("https://"+index.Name()[:dash], "")
		}
		q.add(config.Download, "")
	}
	q.addFromProject(settings, ".cargo/config.toml", ".cargo/config")
}

func askGem(q *query) {
	q.add(q.run("gem", "sources", "--list"), "")
	q.addFromProject(linesWith("source"), "Gemfile")
}

func inHome(name string) string { return filepath.Join("/", os.Getenv("HOME"), name) }

// tomlValues picks the strings at dotted paths, in which * is any key and arrays are passed through.
func tomlValues(paths ...string) func(string) string {
	return func(content string) string {
		var document map[string]any
		if toml.Unmarshal([]byte(content), &document) != nil {
			return ""
		}
		var values []string
		for _, path := range paths {
			values = appendAt(values, document, strings.Split(path, "."))
		}
		return strings.Join(values, "\n")
	}
}

func appendAt(values []string, node any, path []string) []string {
	switch node := node.(type) {
	case string:
		if len(path) == 0 {
			values = append(values, node)
		}
	case []any:
		for _, item := range node {
			values = appendAt(values, item, path)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			if len(path) > 0 && (path[0] == "*" || path[0] == key) {
				values = appendAt(values, node[key], path[1:])
			}
		}
	}
	return values
}
