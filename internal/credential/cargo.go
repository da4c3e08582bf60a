package credential

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

const cargoPrefix = "CARGO_REGISTRIES_"

type cargoRegistry struct{ Index, Token string }

// cargoFile is config.toml or credentials.toml. The token of the public registry is left out, since it is only for publishing.
type cargoFile struct {
	Registries map[string]cargoRegistry
	Source     map[string]struct {
		Registry    string
		ReplaceWith string `toml:"replace-with"`
	}
}

// cargoFinder finds cargo's registries. The sandbox gets their tokens in variables, which override the files.
type cargoFinder struct {
	*finder
	home       string
	registries map[string]cargoRegistry // by variableWord
	mirrors    []string                 // indexes that have no token
	isReplaced bool                     // the public registry is not used
}

func (f *finder) findCargo() error {
	c := &cargoFinder{finder: f, home: cmp.Or(f.getenv("CARGO_HOME"), f.inHome(".cargo")), registries: map[string]cargoRegistry{}}
	if err := c.readSettings(); err != nil {
		return err
	}
	if !c.isReplaced {
		c.mirrors = append(c.mirrors, f.ask(registry.CargoDefault))
	}
	for _, index := range c.mirrors {
		c.useIndex(index, "")
	}
	projects, _ := readFile(tree.Join(f.policy.Root, ".cargo/config.toml")) // it is only for a notice
	for _, name := range slices.Sorted(maps.Keys(c.registries)) {
		if known := c.registries[name]; known.Index != "" {
			c.holdCargoToken(name, c.useIndex(known.Index, known.Token))
		} else if known.Token != "" && strings.Contains(variableWord(string(projects)), name) && !f.isDeclared(cargoPrefix+name+"_TOKEN") {
			f.notify("the token for "+strings.ToLower(name)+" is not used, since only the project's settings say where that registry is",
				"if you trust them, copy its index to "+c.home+"/config.toml")
		}
	}
	if !f.hasAllowed() {
		f.foundNothing("your settings name no registry, and there is no cargo that tells its default", "install cargo, or name a registry in "+c.home+"/config.toml")
	}
	return nil
}

func (c *cargoFinder) readSettings() error {
	merge := func(name string, more cargoRegistry) {
		known := c.registries[name]
		c.registries[name] = cargoRegistry{cmp.Or(more.Index, known.Index), cmp.Or(more.Token, known.Token)}
	}
	for _, name := range []string{"config.toml", "config", "credentials.toml", "credentials"} {
		var file cargoFile
		path := filepath.Join(c.home, name)
		if found, err := c.usersTOML(path, &file); err != nil {
			return err
		} else if !found {
			continue
		}
		var sites []site
		note := func(index string) {
			if s, ok := parseSite(index); ok {
				sites = append(sites, s)
			}
		}
		for name, more := range file.Registries {
			merge(variableWord(name), more)
			note(more.Index)
		}
		for _, name := range slices.Sorted(maps.Keys(file.Source)) {
			c.mirrors = append(c.mirrors, file.Source[name].Registry)
			note(file.Source[name].Registry)
		}
		c.isReplaced = c.isReplaced || file.Source["crates-io"].ReplaceWith != ""
		if strings.HasPrefix(name, "credentials") {
			c.hideWhole(path)
		} else if err := c.holdLoginsIn(path, standin.CargoConfig, sites); err != nil {
			return err
		}
	}
	for _, name := range c.namedVariables(cargoPrefix, "_INDEX") {
		c.useURLsInVariable(cargoPrefix + name + "_INDEX")
		merge(name, cargoRegistry{Index: c.getenv(cargoPrefix + name + "_INDEX")})
	}
	for _, name := range c.namedVariables(cargoPrefix, "_TOKEN") {
		merge(name, cargoRegistry{Token: strings.TrimSpace(c.getenv(cargoPrefix + name + "_TOKEN"))})
	}
	return nil
}

// useIndex allows an index and the host of its crates. It returns the sites to which cargo sends the registry's token.
func (c *cargoFinder) useIndex(index, token string) (sites []site) {
	var config []byte
	if address, isSparse := strings.CutPrefix(index, "sparse+"); isSparse {
		s, ok := c.allowRegistry(address)
		if !ok {
			return nil
		}
		sites, config = append(sites, s), c.fetch(strings.TrimSuffix(address, "/")+"/config.json", token)
	} else if index != "" {
		if c.useRepository(index, false) {
			// cargo's own git reads no settings from variables.
			c.setenv("CARGO_NET_GIT_FETCH_WITH_CLI", "true")
		}
		config = c.clonedConfig(index)
	}
	var parsed struct {
		Download     string `json:"dl"`
		AuthRequired bool   `json:"auth-required"`
	}
	_ = json.Unmarshal(config, &parsed) // without it, a download from another host is refused with the flag that allows it
	if s, ok := c.allowRegistry(parsed.Download); ok && parsed.AuthRequired {
		sites = append(sites, s)
	}
	return slices.Compact(sites)
}

// clonedConfig reads config.json from cargo's clone of a git index, if the user has one.
func (c *cargoFinder) clonedConfig(index string) []byte {
	clones, _ := filepath.Glob(policy.Quote(c.home) + "/registry/index/*/.git") // the pattern is well formed
	bare := func(address string) string {
		return strings.TrimSuffix(strings.TrimRight(address[strings.LastIndexByte(address, '@')+1:], "/\n"), ".git")
	}
	for _, clone := range clones {
		fetched, _ := readFile(clone + "/FETCH_HEAD") // its line ends with the address
		words := strings.Fields(string(fetched))
		if len(words) > 0 && c.isUsers(clone) && strings.TrimPrefix(bare(words[len(words)-1]), "https://") == strings.TrimPrefix(bare(index), "https://") {
			return []byte(c.ask(func(ctx context.Context, tools outside.Tools) string {
				return tools.Output(ctx, "git", "--git-dir", clone, "cat-file", "blob", "FETCH_HEAD:config.json")
			}))
		}
	}
	return nil
}

func (c *cargoFinder) holdCargoToken(name string, sites []site) {
	token, variable := c.registries[name].Token, cargoPrefix+name+"_TOKEN"
	if token == "" {
		return
	}
	for _, s := range sites {
		use := c.readingUse(s)
		if !c.holdToken(use, variable) && !use.goesNowhere() {
			// Some registries want a word such as Bearer before the token.
			start := strings.LastIndexByte(token, ' ') + 1
			c.setenv(variable, token[:start]+c.hold(use, "$"+variable, token[start:]))
		}
		if !use.goesNowhere() {
			c.setenv(cargoPrefix+name+"_CREDENTIAL_PROVIDER", "cargo:token")
		}
	}
}
