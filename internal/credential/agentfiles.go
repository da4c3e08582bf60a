package credential

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/login"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// agentPath returns the file that a profile writes as ~/..., for this user.
func (f *finder) agentPath(written string) string {
	return policy.Resolve(policy.ProfilePath(written, f.policy.Home, f.environ))
}

// isHiddenWhole reports whether a rule of the user's keeps even a stand-in from the sandbox.
func (f *finder) isHiddenWhole(path string) bool {
	verdict := f.policy.Decide(policy.OpRead, policy.Target{Path: path})
	return verdict.Decision == policy.Denied && verdict.StandIn == ""
}

// holdLogins has the keeper hold what a file of logins has at any time. hosts are by provider.
func (f *finder) holdLogins(written string, format standin.Format, hosts map[string][]string) {
	path := f.agentPath(written)
	if f.isHiddenWhole(path) {
		return
	}
	// Only a stage can keep a file hidden while it is replaced, and keep placeholders from the host.
	if verdict := f.policy.Decide(policy.OpWrite, policy.Target{Path: tree.Parent(path), Dir: true}); verdict.Decision == policy.Allowed && f.err == nil {
		f.err = f.cannotHold(fmt.Sprintf("%s (%s) has the sandbox write beside %s on the host", verdict.Rule, verdict.Source, path))
	}
	f.set.Logins = append(f.set.Logins, login.Held{Agent: f.kind, Path: path, Format: format, Hosts: hosts})
}

// readLogins returns the logins that a file has now. It fails if escrow does not understand them all.
func (f *finder) readLogins(written string, format standin.Format) ([]agent.Login, error) {
	path := f.agentPath(written)
	real, err := readFile(path)
	if errors.Is(err, os.ErrNotExist) || f.isHiddenWhole(path) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	logins, err := agent.Logins(standin.File{Format: format, Path: path}, real)
	if err != nil {
		return nil, f.cannotHold(fmt.Sprintf("%s: %v", path, err))
	}
	return logins, nil
}

// agentSettings lists the strings in one of the user's own settings files, and gives it a stand-in if any is a key.
func (f *finder) agentSettings(path string, format standin.Format) ([]fileSetting, error) {
	real, err := readFile(path)
	if err != nil || f.isHiddenWhole(path) {
		return nil, nil //nolint:nilerr // the agent cannot read it either
	}
	settings, err := f.parseAgentSettings(path, format, real)
	if hasKey(settings) {
		f.hide(f.kind, path, format)
	}
	if f.isProjects(path) {
		return nil, err
	}
	return settings, err
}

func (f *finder) parseAgentSettings(path string, format standin.Format, real []byte) (settings []fileSetting, _ error) {
	file := standin.File{Format: format, Path: path, Seed: f.policy.Seed}
	literals, parsed := file.Literals(real)
	if !parsed {
		return nil, f.cannotHold(path + " may have a key, and cannot be parsed")
	}
	for _, literal := range literals {
		literal.Value = agent.Unescape(literal.Value)
		settings = append(settings, fileSetting{literal, file})
	}
	return settings, nil
}

func hasKey(settings []fileSetting) bool {
	return slices.ContainsFunc(settings, func(s fileSetting) bool { return s.Secrets != nil })
}

// holdKeysBelow holds the keys that settings have below a path. It does not follow the file, in which a new key may come with a new host.
func (f *finder) holdKeysBelow(settings []fileSetting, hosts []string, path ...string) {
	for _, setting := range below(settings, path...) {
		for _, secret := range setting.Secrets {
			f.add(Credential{Use: Use{Name: "the key in " + setting.file.Path, Scope: hosts}, Placeholder: secret.Placeholder, Value: setting.Value})
		}
	}
}

// below returns the settings at or below a path.
func below(settings []fileSetting, path ...string) []fileSetting {
	return slices.DeleteFunc(slices.Clone(settings), func(s fileSetting) bool { return len(s.Path) < len(path) || !slices.Equal(s.Path[:len(path)], path) })
}

// valueAt returns the last value at a path, or "".
func valueAt(settings []fileSetting, path ...string) string {
	for _, setting := range slices.Backward(settings) {
		if slices.Equal(setting.Path, path) {
			return setting.Value
		}
	}
	return ""
}

// namesBelow lists the distinct names that follow a top-level one.
func namesBelow(settings []fileSetting, top string) (names []string) {
	for _, setting := range below(settings, top) {
		if len(setting.Path) > 1 && !slices.Contains(names, setting.Path[1]) {
			names = append(names, setting.Path[1])
		}
	}
	return names
}

// agentDotenv reads a file from which an agent takes variables. The held ones among them are hidden as in a shell's start-up file.
func (f *finder) agentDotenv(path string) []fileSetting {
	if f.isProjects(path) {
		return nil
	}
	f.dotenvs = append(f.dotenvs, path)
	settings, _ := f.settings(path, standin.Dotenv) // what cannot be parsed names no server
	return settings
}

// isProjects reports whether a file came with the project, which must not say where the user's keys go.
func (f *finder) isProjects(path string) bool {
	return tree.Within(path, f.policy.Root) && !tree.Within(f.policy.Home, f.policy.Root)
}
