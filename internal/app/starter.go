package app

import (
	"slices"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
)

// NewStarter prepares the first policy file of the project at root, or of the one around the working directory.
func (a *App) NewStarter(root string) (*policy.Starter, error) {
	options, err := a.policyOptions(policy.Flags{Root: root}, nil, false)
	if err != nil {
		return nil, err
	}
	return policy.NewStarter(options)
}

// ChooseRegistries splits registries' hosts into those that a first policy allows and those that it only offers.
// allowOwn allows the user's own registries without asking. A host that only the repository names is
// never allowed unasked. ask is nil if there is nobody to ask.
func ChooseRegistries(suggestions []registry.Suggestion, allowOwn bool, ask func(registry.Suggestion) (bool, error)) (allowed, offered []string, err error) {
	for _, s := range suggestions {
		if slices.Contains(allowed, s.Host) || slices.Contains(offered, s.Host) {
			continue
		}
		allow := allowOwn && s.File == ""
		if !allowOwn && ask != nil {
			if allow, err = ask(s); err != nil {
				return nil, nil, err
			}
		}
		if allow {
			allowed = append(allowed, s.Host)
		} else {
			offered = append(offered, s.Host)
		}
	}
	return allowed, offered, nil
}
