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

// OfferCredentials adds to a first policy the registries for which the user's own settings have a token, and that the project needs.
// It uses none unasked, and returns the suggestions that are left to choose from. ask is nil if there is nobody to ask.
func (a *App) OfferCredentials(starter *policy.Starter, suggestions []registry.Suggestion, ask func(kind string) (bool, error)) (_ []registry.Suggestion, err error) {
	for _, own := range registry.OwnSettings(starter.Root, a.Environ) {
		if !own.HasToken || !own.InProject {
			continue
		}
		use := false
		if ask != nil {
			if use, err = ask(own.Type); err != nil {
				return nil, err
			}
		}
		if !use {
			starter.OfferedUses = append(starter.OfferedUses, own.Type)
			continue
		}
		starter.Uses = append(starter.Uses, own.Type)
		// Listing such a host too would allow more than reading there.
		suggestions = slices.DeleteFunc(suggestions, func(s registry.Suggestion) bool { return slices.Contains(own.Hosts, s.Host) })
	}
	return suggestions, nil
}
