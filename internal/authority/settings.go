package authority

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/gitrepo"
)

// A user is a home and an environment.
type user struct {
	home    string
	environ []string
	etc     string // has the settings for all users
}

func (u user) getenv(name string) string { return envlist.Get(u.environ, name) }

// settings are the authorities that an environment and the tools' files name.
type settings struct {
	paths  []string // of files and directories
	inline string   // PEM
	tools  []string // the tools that have such a setting, and the variables that are set
	// yarnVersion is the project's. From version 2, Yarn stops at a variable that it does not know.
	yarnVersion int
}

// A tool says how one program's files name authorities.
type tool struct {
	name         string
	keys         []string
	userFiles    []string
	projectFiles []string
}

func (u user) tools() []tool {
	home := func(name string) string { return filepath.Join(u.home, name) }
	config := func(name string) string {
		return filepath.Join(cmp.Or(u.getenv("XDG_CONFIG_HOME"), home(".config")), name)
	}
	cargo := cmp.Or(u.getenv("CARGO_HOME"), home(".cargo"))
	npm := []string{
		cmp.Or(u.getenv("npm_config_userconfig"), u.getenv("NPM_CONFIG_USERCONFIG"), home(".npmrc")),
		cmp.Or(u.getenv("npm_config_globalconfig"), u.getenv("NPM_CONFIG_GLOBALCONFIG"), u.etc+"/npmrc"),
		u.etc + "/../usr/etc/npmrc", u.etc + "/../usr/local/etc/npmrc", config("pnpm/rc"),
	}
	pip := []string{u.getenv("PIP_CONFIG_FILE"), u.etc + "/pip.conf", config("pip/pip.conf"), home(".pip/pip.conf"), home("Library/Application Support/pip/pip.conf")}
	return []tool{
		{"npm", []string{"cafile", "ca", "ca[]"}, npm, []string{".npmrc"}},
		{"yarn1", []string{"cafile"}, []string{home(".yarnrc")}, []string{".yarnrc"}},
		{"yarn", []string{"httpsCaFilePath", "caFilePath"}, []string{home(".yarnrc.yml")}, []string{".yarnrc.yml"}},
		{"pip", []string{"cert"}, pip, []string{".venv/pip.conf"}},
		{"cargo", []string{"cainfo", "http.cainfo"}, []string{cargo + "/config.toml", cargo + "/config"}, []string{".cargo/config.toml"}},
		{"aws", []string{"ca_bundle"}, []string{cmp.Or(u.getenv("AWS_CONFIG_FILE"), home(".aws/config"))}, nil},
		{"conda", []string{"ssl_verify"}, []string{home(".condarc")}, nil},
		{"bundler", []string{"BUNDLE_SSL_CA_CERT"}, []string{home(".bundle/config")}, nil},
		{"curl", []string{"cacert", "--cacert", "capath", "--capath"}, []string{u.curlrc()}, nil},
		{"wget", []string{"ca_certificate", "ca-certificate", "ca_directory", "ca-directory"}, []string{u.etc + "/wgetrc", cmp.Or(u.getenv("WGETRC"), home(".wgetrc"))}, nil},
	}
}

// settings returns what the user names. A path in it may be relative.
func (u user) settings() settings {
	var s settings
	for _, entry := range u.environ {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case value == "":
		case name == "SSL_CERT_DIR" || name == "GIT_SSL_CAPATH":
			s.paths = append(s.paths, filepath.SplitList(value)...)
		case strings.EqualFold(name, "npm_config_ca"), strings.EqualFold(name, "npm_config_cafile"):
			s.note(u, value, "npm")
		case slices.Contains(bundleVariables, name), slices.Contains(addingVariables, name), slices.Contains(overridingVariables, name):
			s.note(u, value, name)
		}
	}
	for _, tool := range u.tools() {
		s.read(u, tool, tool.userFiles)
	}
	git := []string{cmp.Or(u.getenv("GIT_CONFIG_SYSTEM"), u.etc+"/gitconfig"), u.getenv("GIT_CONFIG_GLOBAL")}
	if git[1] == "" {
		git = append(git, filepath.Join(u.home, ".gitconfig"), filepath.Join(cmp.Or(u.getenv("XDG_CONFIG_HOME"), filepath.Join(u.home, ".config")), "git/config"))
	}
	s.paths = append(s.paths, gitrepo.AuthorityPaths(u.home, slices.DeleteFunc(git, isRelative)...)...)
	return s
}

func isRelative(path string) bool { return !filepath.IsAbs(path) }

// projectSettings returns what the project in dir names, and what the user names relative to it.
func (u user) projectSettings(dir string, ofUser settings) settings {
	var s settings
	for _, tool := range u.tools() {
		for _, name := range tool.projectFiles {
			s.read(u, tool, []string{filepath.Join(dir, name)})
		}
	}
	if tools := slices.Concat(s.tools, ofUser.tools); slices.Contains(tools, "yarn") || slices.Contains(tools, "yarn1") {
		s.yarnVersion = yarnVersion(dir)
	}
	s.paths = append(s.paths, gitrepo.AuthorityPaths(u.home, filepath.Join(dir, ".git/config"))...)
	s.paths = append(s.paths, slices.DeleteFunc(slices.Clone(ofUser.paths), filepath.IsAbs)...)
	for i, path := range s.paths {
		if isRelative(path) {
			s.paths[i] = filepath.Join(dir, path)
		}
	}
	return s
}

// yarnVersion returns 1, 3 for versions 2 and 3, 4 for later ones, or 0 if the project shows no sign of Yarn.
func yarnVersion(dir string) int {
	modern := readFile(filepath.Join(dir, ".yarnrc.yml"))
	named := string(readFile(filepath.Join(dir, "package.json"))) + string(modern)
	has := func(mark string) bool { return strings.Contains(named, mark) }
	switch {
	case slices.ContainsFunc([]string{`"yarn@2.`, `"yarn@3.`, "/yarn-2.", "/yarn-3."}, has):
		return 3
	case has(`"yarn@1.`):
		return 1
	case has(`"yarn@`) || modern != nil:
		return 4
	case bytes.Contains(readFile(filepath.Join(dir, "yarn.lock")), []byte("# yarn lockfile v1")):
		return 1
	}
	return 0
}

// read looks for a tool's keys. In each of the formats, a setting that names one file is a key and a value on one line.
func (s *settings) read(u user, tool tool, files []string) {
	for _, file := range files {
		if isRelative(file) {
			continue
		}
		for line := range strings.Lines(string(readFile(file))) {
			if key, value := splitSetting(line); slices.Contains(tool.keys, key) {
				s.note(u, value, tool.name)
			}
		}
	}
}

func splitSetting(line string) (key, value string) {
	const separators = "=: \t"
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, separators)
	if end < 0 {
		return "", ""
	}
	key, value = strings.Trim(line[:end], `"`), strings.TrimLeft(line[end:], separators)
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		value, _, _ = strings.Cut(value[1:], value[:1])
		return key, value
	}
	value, _, _ = strings.Cut(value, " #")
	return key, strings.TrimSpace(value)
}

// note takes a setting's value, which is a path or the certificates themselves.
func (s *settings) note(u user, value, tool string) {
	switch {
	case slices.Contains([]string{"", "null", "true", "false", "yes", "no", "truststore"}, strings.ToLower(value)):
		return
	case strings.Contains(value, beginCertificate):
		s.inline += strings.ReplaceAll(value, `\n`, "\n") + "\n"
	default:
		s.paths = append(s.paths, u.expand(value))
	}
	s.tools = append(s.tools, tool)
}

// expand replaces a leading ~ and each ${NAME}, as npm and Yarn do.
func (u user) expand(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		path = filepath.Join(u.home, rest)
	}
	before, rest, _ := strings.Cut(path, "${")
	if name, after, found := strings.Cut(rest, "}"); found {
		return before + u.getenv(name) + u.expand(after)
	}
	return path
}
