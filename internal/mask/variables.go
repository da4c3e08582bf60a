package mask

import (
	"bytes"
	"os"
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// StandInVariables returns NAME=placeholder for each dropped variable that a package manager's settings refer to.
// Yarn will not start if such a variable is unset, and pnpm passes over the whole file, registry and all.
func StandInVariables(p *policy.Policy, dropped []string) (entries []string) {
	if len(dropped) == 0 {
		return nil
	}
	var settings []byte
	for _, dir := range slices.Compact([]string{p.Home, p.Root, p.Cwd}) {
		for _, name := range []string{"/.npmrc", "/.yarnrc", "/.yarnrc.yml"} {
			if _, err := os.Lstat(dir + name); err == nil {
				data, _, _ := readHost(policy.Resolve(dir + name)) // what cannot be read refers to nothing
				settings = append(settings, data...)
			}
		}
	}
	for _, name := range dropped {
		if bytes.Contains(settings, []byte("${"+name+"}")) {
			entries = append(entries, name+"="+standin.Placeholder("$"+name))
		}
	}
	return entries
}
