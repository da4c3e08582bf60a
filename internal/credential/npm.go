package credential

import (
	"cmp"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// An npmSetting is one setting of npm, pnpm or Yarn, from a file or a variable.
type npmSetting struct {
	fileSetting
	variable string // its name, if the setting is one
	scope    string // "", "@scope", or a registry's address
	name     string // in lower case, without separators
}

// isYarns reports whether the setting is for Yarn 2 and later, which reads none of npm's.
func (s npmSetting) isYarns() bool { return strings.HasPrefix(s.name, "npm") }

func (s npmSetting) isRegistry() bool { return s.name == "registry" || s.name == "npmregistryserver" }

func (s npmSetting) isLogin() bool {
	return slices.Contains([]string{"authtoken", "auth", "username", "password", "npmauthtoken", "npmauthident"}, s.name)
}

// npmFinder finds the registries and logins of npm, pnpm and Yarn.
type npmFinder struct {
	*finder
	users []npmSetting // a later one overrides an earlier one
	sites []site       // that the user's settings name, or that are a tool's default
	// references matches ${NAME}, ${NAME?} and ${NAME:-fallback}.
	references *regexp.Regexp
}

func (f *finder) findNpm() error {
	n := &npmFinder{finder: f, references: regexp.MustCompile(`\$\{(\w+)\??(?::?-([^}]*))?\}`)}
	if err := n.readUsers(); err != nil {
		return err
	}
	n.addDefaults()
	for _, setting := range n.users {
		if setting.isRegistry() || setting.name == "npmauditregistry" {
			n.useAddress(setting)
		}
	}
	for _, setting := range n.users {
		if !setting.isLogin() {
			continue
		}
		n.keepHidden(setting.fileSetting)
		if s, ok := n.siteOf(setting, n.users); ok {
			n.allow(s.reads())
			n.sites = append(n.sites, s)
			n.holdNpmLogin(s, setting)
		}
	}
	n.holdProjectsLogins()
	if !f.hasAllowed() {
		f.foundNothing("your settings name no registry, and there is no npm, pnpm or yarn to ask for its default", "install one of them, or set `registry` in ~/.npmrc")
	}
	return nil
}

func (n *npmFinder) readUsers() error {
	option := func(name string) string {
		return cmp.Or(n.getenv("npm_config_"+name), n.getenv("NPM_CONFIG_"+strings.ToUpper(name)))
	}
	userFile := cmp.Or(option("userconfig"), n.inHome(".npmrc"))
	pnpm := []string{n.inConfigHome("pnpm"), n.inHome("Library/Preferences/pnpm")}
	for _, source := range []struct {
		format standin.Format
		paths  []string
	}{
		{standin.Yarnrc, []string{n.inHome(".yarnrc")}},
		{standin.YarnrcYAML, []string{n.inHome(".yarnrc.yml"), pnpm[0] + "/config.yaml", pnpm[1] + "/config.yaml"}},
		{standin.Npmrc, []string{
			cmp.Or(option("globalconfig"), n.globalNpmrc(option("prefix"), userFile)),
			pnpm[0] + "/rc", pnpm[1] + "/rc", pnpm[0] + "/auth.ini", pnpm[1] + "/auth.ini", userFile,
		}},
	} {
		settings, err := n.usersSettings(source.format, source.paths...)
		if err != nil {
			return err
		}
		for _, setting := range settings {
			n.users = append(n.users, newNpmSetting(setting))
		}
	}
	for _, entry := range n.environ {
		name, value, _ := strings.Cut(entry, "=")
		for _, prefix := range []string{"npm_config_", "pnpm_config_", "yarn_"} {
			if strings.HasPrefix(strings.ToLower(name), prefix) && value != "" {
				setting := newNpmSetting(fileSetting{Setting: standin.Setting{Path: []string{name[len(prefix):]}, Value: value}})
				setting.variable = name
				n.users = append(n.users, setting)
			}
		}
	}
	return nil
}

// globalNpmrc is in npm's prefix, which is by default the directory that node is installed in.
func (n *npmFinder) globalNpmrc(prefix, userFile string) string {
	settings, _ := n.usersSettings(standin.Npmrc, userFile) // the caller reports a fault
	for _, setting := range settings {
		if prefix == "" && setting.Path[0] == "prefix" {
			prefix = strings.Replace(n.expand(setting.Value), "~/", n.policy.Home+"/", 1)
		}
	}
	if node := n.tools().Path("node"); prefix == "" && node != "" {
		prefix = filepath.Dir(filepath.Dir(policy.Resolve(node)))
	}
	if path := prefix + "/etc/npmrc"; exists(path) {
		return path
	}
	return "/etc/npmrc" // where distributions have moved it
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func newNpmSetting(from fileSetting) npmSetting {
	s, path := npmSetting{fileSetting: from}, from.Path
	switch {
	case len(path) == 1:
		colon := strings.LastIndexByte(path[0], ':')
		s.scope, s.name = path[0][:max(colon, 0)], path[0][colon+1:]
	case len(path) == 3 && path[0] == "npmScopes":
		s.scope, s.name = "@"+path[1], path[2]
	case len(path) == 3 && path[0] == "npmRegistries":
		s.scope, s.name = path[1], path[2]
	case len(path) == 2 && path[0] == "registries": // pnpm's
		s.scope, s.name = strings.TrimPrefix(path[1], "default"), "registry"
	}
	s.name = strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(s.name))
	return s
}

func (n *npmFinder) expand(text string) string {
	return n.references.ReplaceAllStringFunc(text, func(reference string) string {
		parts := n.references.FindStringSubmatch(reference)
		return cmp.Or(n.getenv(parts[1]), parts[2])
	})
}

// lastReference is the variable that has a value's secret. In ${NAME}:${PASSWORD}, the first is none.
func (n *npmFinder) lastReference(text string) (name string) {
	for _, parts := range n.references.FindAllStringSubmatch(text, -1) {
		name = parts[1]
	}
	return name
}

// addDefaults asks a tool only for what the settings leave open, since each takes about half a second.
func (n *npmFinder) addDefaults() {
	isSet := func(name string) bool {
		return slices.ContainsFunc(n.users, func(s npmSetting) bool { return s.name == name && s.scope == "" })
	}
	add := func(name, address string) {
		if address != "" {
			n.users = slices.Insert(n.users, 0, npmSetting{name: name, fileSetting: fileSetting{Setting: standin.Setting{Value: address, Shown: address}}})
		}
	}
	inProject := func(name string) bool { return exists(tree.Join(n.policy.Root, name)) }
	if !isSet("npmregistryserver") && (inProject(".yarnrc.yml") || inProject("yarn.lock")) {
		add("npmregistryserver", n.ask(registry.YarnDefault))
	}
	if !isSet("registry") {
		add("registry", n.ask(registry.NpmDefault))
	}
}

func (n *npmFinder) useAddress(setting npmSetting) {
	if setting.variable != "" {
		n.sites = append(n.sites, n.useURLsInVariable(setting.variable)...)
		return
	}
	login := setting.Value[:strings.LastIndexByte(setting.Value, '@')+1]
	setting.Value = n.expand(setting.Value)
	for _, s := range n.useURLsInSetting(setting.fileSetting) {
		n.sites = append(n.sites, s)
		if name := n.lastReference(login); name != "" {
			n.holdToken(n.readingUse(s), name)
		}
	}
}

// siteOf finds the registry that a login is for: the one that its key names, or its scope's, or the default one.
func (n *npmFinder) siteOf(login npmSetting, among []npmSetting) (site, bool) {
	if !strings.Contains(login.scope, "//") {
		for _, scope := range []string{login.scope, ""} {
			for _, setting := range slices.Backward(among) {
				if setting.isRegistry() && setting.scope == scope && setting.isYarns() == login.isYarns() {
					return parseSite(n.expand(setting.Value))
				}
			}
		}
		return site{}, false
	}
	// A key such as //host/:_authToken has no scheme. It may also have a scope, as in //host/:@scope:_authToken.
	address, _, _ := strings.Cut(n.expand(login.scope), ":@")
	s, ok := parseSite(address)
	plain, _ := parseSite("http:" + address)
	if !slices.Contains(n.sites, s) && slices.Contains(n.sites, plain) {
		return plain, ok
	}
	return s, ok
}

func (n *npmFinder) holdNpmLogin(s site, setting npmSetting) {
	use := n.readingUse(s)
	if setting.name == "username" {
		n.holdInFile(use, setting.asName())
		return
	}
	n.holdInFile(use, setting.fileSetting)
	name := cmp.Or(setting.variable, n.lastReference(setting.Value))
	if name != "" && n.getenv(name) == "" && !use.goesNowhere() {
		// npm then sends the reference itself, and somebody who has no token must still get public packages.
		n.guard(Guard{Scope: use.Scope, Public: []string{setting.Value}})
	}
	if name == "" || !n.holdToken(use, name) {
		return
	}
	// For these two, what the tool sends is not what the variable has.
	value := strings.TrimSpace(n.getenv(name))
	switch {
	case setting.name == "password":
		password, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "=")) // what is no base64 fails outside too
		n.setenv(name, base64.StdEncoding.EncodeToString([]byte(n.hold(use, "decoded $"+name, string(password)))))
	case setting.name == "npmauthident" && strings.Contains(value, ":"):
		n.setenv(name, n.hold(use, "encoded $"+name, base64.StdEncoding.EncodeToString([]byte(value))))
	}
}

// holdProjectsLogins serves a project that says how to log in to a registry that the user has chosen.
// The project chooses neither the host nor any of the user's other secrets.
func (n *npmFinder) holdProjectsLogins() {
	var projects []npmSetting
	for _, dir := range slices.Compact([]string{n.policy.Root, n.policy.Cwd}) {
		for _, format := range []standin.Format{standin.Npmrc, standin.YarnrcYAML} {
			if path := tree.Join(dir, "."+string(format)); dir != n.policy.Home && tree.Within(policy.Resolve(path), n.policy.Root) {
				settings, _ := n.settings(path, format) // a project's file must not stop a run
				for _, setting := range settings {
					projects = append(projects, newNpmSetting(setting))
				}
			}
		}
	}
	for _, setting := range projects {
		s, ok := n.siteOf(setting, slices.Concat(n.users, projects))
		name := n.lastReference(setting.Value)
		switch {
		case !ok || !setting.isLogin() || setting.name == "username" && name != "":
		case slices.Contains(n.sites, s) && (name == "" || n.isFreeNpmToken(name)):
			if n.verdictOn(setting.file.Path).StandIn == "" {
				setting.Secrets = nil
			}
			n.holdNpmLogin(s, setting)
		case name != "" && n.getenv(name) != "" && n.policy.Uses(n.kind) && !n.holdsFor(name, s):
			// The host is not shown if it may have a variable's value in it.
			host := s.Authority()
			if slices.ContainsFunc(projects, func(other npmSetting) bool {
				return n.references.MatchString(other.scope) || other.isRegistry() && n.references.MatchString(other.Value)
			}) {
				host = "a host"
			}
			n.notify("only the project's settings send $"+name+" to "+host+", so it is not used there", "if you trust that, copy the setting to the same file in your home")
		}
	}
}

// isFreeNpmToken reports whether a variable is meant for npm, and the user has not said for which registry.
func (n *npmFinder) isFreeNpmToken(name string) bool {
	isForNpm := slices.Contains(strings.Split(name, "_"), "NPM") || name == "NODE_AUTH_TOKEN"
	return isForNpm && !slices.ContainsFunc(n.users, func(s npmSetting) bool { return s.variable == name || n.lastReference(s.Value) == name }) &&
		!n.isDeclared(name)
}

func (n *npmFinder) holdsFor(name string, s site) bool {
	return n.isDeclared(name) || slices.ContainsFunc(n.variables, func(held heldVariable) bool { return held.name == name && slices.Contains(held.use.Scope, s.reads()) })
}
