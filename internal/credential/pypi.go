package credential

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// pypiFinder finds the indexes and logins of pip, uv and Poetry. It leaves .pypirc alone, which is for uploads.
type pypiFinder struct {
	*finder
	sites []site
	// These say that the user has put another index in the place of the public one.
	replacedForPip, replacedForUv bool
}

func (f *finder) findPyPI() error {
	p := &pypiFinder{finder: f}
	if err := cmp.Or(p.findPip(), p.findUv(), p.findPoetry()); err != nil {
		return err
	}
	p.addDefault()
	for i, s := range p.sites {
		if !slices.Contains(p.sites[:i], s) {
			f.holdNetrc(s, func() Use { return f.readingUse(s) })
		}
	}
	if !f.hasAllowed() {
		f.foundNothing("your settings name no index, and there is no pip or uv to ask for its default", "install one of them, or set index-url in ~/.config/pip/pip.conf")
	}
	return nil
}

// globalFiles lists where a file is in the system's directories of settings.
func (f *finder) globalFiles(name string) (paths []string) {
	for _, dir := range filepath.SplitList(cmp.Or(f.getenv("XDG_CONFIG_DIRS"), "/etc/xdg")) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func (p *pypiFinder) findPip() error {
	const onMac = "Library/Application Support/pip/pip.conf"
	paths := append(p.globalFiles("pip/pip.conf"), "/etc/pip.conf", "/"+onMac)
	if own := p.getenv("PIP_CONFIG_FILE"); own == "/dev/null" {
		paths = nil
	} else if exists(own) {
		paths = append(paths, own) // pip then skips the user's usual files
	} else {
		paths = append(paths, p.inHome(".pip/pip.conf"), p.inHome(onMac), p.inConfigHome("pip/pip.conf"))
	}
	settings, err := p.usersSettings(standin.Pip, paths...)
	for _, setting := range settings {
		name := strings.ReplaceAll(strings.ToLower(setting.Path[len(setting.Path)-1]), "_", "-")
		if slices.Contains([]string{"index-url", "extra-index-url", "find-links"}, name) {
			p.sites = append(p.sites, p.useURLsInSetting(setting)...)
			p.replacedForPip = p.replacedForPip || name == "index-url"
		}
	}
	for _, name := range []string{"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"} {
		p.sites = append(p.sites, p.useURLsInVariable(name)...)
	}
	p.replacedForPip = p.replacedForPip || p.getenv("PIP_INDEX_URL") != ""
	return err
}

// uvIndexes are the older settings, which uv.toml has both at its top and under [pip].
type uvIndexes struct {
	Default   string   `toml:"index-url"`
	Extra     []string `toml:"extra-index-url"`
	FindLinks []string `toml:"find-links"`
}

func (p *pypiFinder) findUv() error {
	named := map[string]string{}
	for _, path := range append(p.globalFiles("uv/uv.toml"), "/etc/uv/uv.toml", p.inConfigHome("uv/uv.toml"), p.getenv("UV_CONFIG_FILE")) {
		var file struct {
			uvIndexes
			Pip   uvIndexes
			Index []struct {
				Name, URL string
				Default   bool
			}
		}
		if found, err := p.usersTOML(path, &file); err != nil {
			return err
		} else if !found {
			continue
		}
		addresses := slices.Concat([]string{file.Default, file.Pip.Default}, file.Extra, file.Pip.Extra, file.FindLinks, file.Pip.FindLinks)
		p.replacedForUv = p.replacedForUv || file.Default != ""
		for _, index := range file.Index {
			addresses, named[variableWord(index.Name)] = append(addresses, index.URL), index.URL
			p.replacedForUv = p.replacedForUv || index.Default
		}
		if err := p.useFile(path, addresses); err != nil {
			return err
		}
	}
	for _, name := range []string{"UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"} {
		p.sites = append(p.sites, p.useURLsInVariable(name)...)
		for index := range strings.FieldsSeq(p.getenv(name)) {
			if label, address, found := strings.Cut(index, "="); found {
				named[variableWord(label)] = address
			}
		}
	}
	p.replacedForUv = p.replacedForUv || p.getenv("UV_DEFAULT_INDEX")+p.getenv("UV_INDEX_URL") != ""
	p.holdPasswords("UV_INDEX_", named, "uv.toml")
	return nil
}

func (p *pypiFinder) useFile(path string, addresses []string) error {
	for _, address := range addresses {
		if s, ok := p.allowRegistry(address); ok {
			p.sites = append(p.sites, s)
		}
	}
	return p.holdLoginsIn(path, standin.URLs, p.sites)
}

// holdPasswords holds the variables that go by an index's name, which is often only in the project's settings.
func (p *pypiFinder) holdPasswords(prefix string, addresses map[string]string, usersFile string) {
	for _, name := range p.namedVariables(prefix, "_PASSWORD") {
		variable := prefix + name + "_PASSWORD"
		if s, ok := parseSite(addresses[name]); ok {
			p.holdToken(p.readingUse(s), variable)
		} else if !p.isDeclared(variable) && name != "PYPI" {
			p.notify("$"+variable+" is not used, since your own settings have no index of that name", "add it to your own "+usersFile+", or add --secret "+variable+"=HOST")
		}
	}
}

// findPoetry gives the logins in variables, since the stand-in of auth.toml is empty.
func (p *pypiFinder) findPoetry() error {
	const prefix = "POETRY_HTTP_BASIC_"
	addresses := map[string]string{}
	var auth struct {
		Logins map[string]struct{ Username, Password string } `toml:"http-basic"`
	}
	dirs := []string{p.inHome("Library/Application Support/pypoetry"), p.inConfigHome("pypoetry")}
	if own := p.getenv("POETRY_CONFIG_DIR"); own != "" {
		dirs = []string{own}
	}
	for _, dir := range dirs {
		var config struct {
			Repositories map[string]struct{ URL string }
		}
		_, configErr := p.usersTOML(dir+"/config.toml", &config)
		hasLogins, authErr := p.usersTOML(dir+"/auth.toml", &auth)
		var inFile []string
		for _, name := range slices.Sorted(maps.Keys(config.Repositories)) {
			addresses[variableWord(name)], inFile = config.Repositories[name].URL, append(inFile, config.Repositories[name].URL)
		}
		if err := cmp.Or(configErr, authErr, p.useFile(dir+"/config.toml", inFile)); err != nil {
			return err
		}
		if hasLogins {
			p.hideWhole(dir + "/auth.toml")
		}
	}
	for _, name := range p.namedVariables("POETRY_REPOSITORIES_", "_URL") {
		variable := "POETRY_REPOSITORIES_" + name + "_URL"
		addresses[name], p.sites = p.getenv(variable), append(p.sites, p.useURLsInVariable(variable)...)
	}
	for _, name := range slices.Sorted(maps.Keys(auth.Logins)) {
		login, variable := auth.Logins[name], prefix+variableWord(name)
		s, ok := parseSite(addresses[variableWord(name)])
		if !ok && name != "pypi" && exists(tree.Join(p.policy.Root, "poetry.lock")) {
			p.notify("Poetry's login "+name+" is not used, since your own settings have no address for it", "run `poetry config repositories."+name+" URL`")
		}
		if !ok || login.Password == "" || p.getenv(variable+"_PASSWORD") != "" {
			continue
		}
		if use := p.readingUse(s); !use.goesNowhere() {
			p.setenv(variable+"_USERNAME", p.holdName(use, "$"+variable+"_USERNAME", login.Username))
			p.setenv(variable+"_PASSWORD", p.hold(use, "$"+variable+"_PASSWORD", login.Password))
		}
	}
	p.holdPasswords(prefix, addresses, "Poetry repositories")
	return nil
}

// addDefault allows the public index if some tool would use it, and with it the host that has its files.
func (p *pypiFinder) addDefault() {
	var files string
	index := p.ask(func(ctx context.Context, tools outside.Tools) (index string) {
		index, files = registry.PythonDefault(ctx, tools)
		return index
	})
	public, ok := parseSite(index)
	isUsed := !p.replacedForPip || !p.replacedForUv && p.tools().Has("uv") || exists(tree.Join(p.policy.Root, "poetry.lock"))
	if !ok || !isUsed && !slices.Contains(p.sites, public) {
		return
	}
	p.allow(public.reads())
	if files == "" {
		page := p.fetch(strings.TrimSuffix(index, "/")+"/uv/", "")
		if link := regexp.MustCompile(`href="(https://[^/"]+)/`).FindSubmatch(page); link != nil {
			files = string(link[1])
		}
	}
	p.allowRegistry(files)
}
