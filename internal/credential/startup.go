package credential

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// A variable usually gets its value in a shell's start-up file. The sandbox can read that, and its shells run it.

type heldVariable struct {
	use        Use
	name, kind string // the name is standin.InURLs for a login within a variable
	value      string // in the environment
}

// isIn passes over a short value, which may be there by chance.
func (v heldVariable) isIn(script []byte) bool {
	return len(v.value) >= 16 && bytes.Contains(script, []byte(v.value))
}

// holdStartUpFiles gives a stand-in to each start-up file that has the value of a held variable.
func (f *finder) holdStartUpFiles() {
	if len(f.variables) == 0 {
		return
	}
	var seen []string
	f.holdScripts(append(f.startUpFiles(), f.dotenvs...), true, &seen)
	f.holdScripts([]string{tree.Join(f.policy.Root, ".envrc")}, false, &seen)
}

// holdScripts also holds the files that they read. areUsers is false for what a cloned repository could have written or named.
func (f *finder) holdScripts(paths []string, areUsers bool, seen *[]string) {
	const mostFiles = 64
	for _, written := range paths {
		real, err := readFile(written)
		if err != nil {
			continue // then the sandbox cannot read it either
		}
		if path := policy.Resolve(written); !slices.Contains(*seen, path) && len(*seen) < mostFiles {
			*seen = append(*seen, path)
			f.holdStartUpFile(path, real, areUsers)
			f.holdScripts(f.sourcedBy(real), areUsers, seen)
		}
	}
}

func (f *finder) startUpFiles() (paths []string) {
	home := f.policy.Home
	config := cmp.Or(f.getenv("XDG_CONFIG_HOME"), tree.Join(home, ".config"))
	for _, place := range [][2]string{
		{home, ".profile .bash_profile .bash_login .bashrc .kshrc .cshrc .tcshrc"},
		{cmp.Or(f.getenv("ZDOTDIR"), home), ".zshenv .zprofile .zshrc .zlogin"},
		{config, "fish/config.fish"},
	} {
		for name := range strings.FieldsSeq(place[1]) {
			paths = append(paths, tree.Join(place[0], name))
		}
	}
	for _, pattern := range []string{"fish/conf.d/*.fish", "environment.d/*.conf"} {
		matches, _ := filepath.Glob(tree.Join(policy.Quote(config), pattern)) // the pattern is well formed
		paths = append(paths, matches...)
	}
	return paths
}

// sourcedBy lists the files in the home that a start-up file reads with `source` or a dot.
func (f *finder) sourcedBy(script []byte) (paths []string) {
	previous := ""
	for word := range strings.FieldsSeq(string(script)) {
		if previous == "source" || previous == "." {
			path := strings.NewReplacer(`"`, "", "'", "", ";", "").Replace(word)
			for _, home := range []string{"~/", "$HOME/", "${HOME}/", f.policy.Home + "/"} {
				if rest, found := strings.CutPrefix(path, home); found {
					paths = append(paths, filepath.Join(f.policy.Home, rest))
				}
			}
		}
		previous = word
	}
	return paths
}

// holdStartUpFile takes only the environment's own value from a file that is not the user's. A planted key would be a way out, under its author's account.
func (f *finder) holdStartUpFile(path string, real []byte, isUsers bool) {
	variables := slices.DeleteFunc(slices.Clone(f.variables), func(v heldVariable) bool { return !bytes.Contains(real, []byte(v.name)) && !v.isIn(real) })
	if len(variables) == 0 {
		return
	}
	// A file that is hidden already, such as ~/.env, stays as it is.
	verdict := f.policy.Decide(policy.OpRead, policy.Target{Path: path})
	if verdict.Decision == policy.Denied && verdict.StandIn == "" {
		return
	}
	format, isEnough := standin.Format(verdict.StandIn), true
	if format == "" {
		format, isEnough = formatHiding(variables, real)
	}
	if !isEnough {
		f.hide(variables[0].kind, path, "")
		return
	}
	settings, _ := f.parse(path, format, real) // what is no text is no script
	for _, setting := range settings {
		for _, variable := range variables {
			if variable.name == standin.InURLs && setting.Value == variable.value && len(setting.Secrets) == 1 {
				f.holdLogin(variable.use, setting, true)
			} else if isUsers && slices.Equal(setting.Path, []string{variable.name}) || setting.Value == variable.value {
				f.holdSetting(variable.use, setting)
			}
		}
	}
	if len(settings) > 0 && verdict.StandIn == "" {
		f.hide(variables[0].kind, path, format)
	}
}

// formatHiding finds the values by the variables' names, and by their shapes too if the script has one elsewhere, as in an alias.
func formatHiding(variables []heldVariable, script []byte) (_ standin.Format, isEnough bool) {
	var sought []string
	shows := func(v heldVariable) bool { return v.isIn(standin.File{Format: standin.Shell(sought)}.Mask(script)) }
	for _, variable := range variables {
		if !slices.Contains(sought, variable.name) {
			sought = append(sought, variable.name)
		}
	}
	for _, variable := range variables {
		if shows(variable) {
			sought = append(sought, standin.ShapeOf(variable.value))
		}
	}
	return standin.Shell(sought), !slices.ContainsFunc(variables, shows)
}
