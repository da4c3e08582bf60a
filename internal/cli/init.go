package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/text"
)

func initCommand() *cobra.Command {
	var flags policy.Flags
	var allowRegistries bool
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Write a commented escrow.toml for this project",
		GroupID: groupPolicy,
		Example: "  escrow init",
		Args:    usageArgs(cobra.NoArgs),
	}
	cmd.Flags().StringVarP(&flags.Root, "root", "r", "", "take `DIR` as the project")
	cmd.Flags().BoolVar(&allowRegistries, "allow-registries", false, "allow the registries that your own package managers are set to use, without asking")
	cmd.RunE = func(*cobra.Command, []string) error {
		options, err := policyOptions(&flags, nil, false)
		if err != nil {
			return err
		}
		starter, err := policy.NewStarter(options)
		if err != nil {
			return err
		}
		allowed, offered, err := chooseRegistries(registry.Hosts(starter.Root), allowRegistries)
		if err != nil {
			return err
		}
		if err := withCallerUmask(func() error { return starter.Write(allowed, offered) }); err != nil {
			return err
		}
		if err := starter.Trust(); err != nil {
			return err
		}
		fmt.Printf("wrote %s\n", text.Escape(starter.Path))
		if len(offered) > 0 {
			notify("to install packages from %s, uncomment that in the file and run `escrow trust`", strings.Join(offered, ", "))
		}
		return nil
	}
	return cmd
}

// chooseRegistries never allows unasked a host that only the repository names.
func chooseRegistries(suggestions []registry.Suggestion, allowOwn bool) (allowed, offered []string, err error) {
	for _, s := range suggestions {
		if slices.Contains(allowed, s.Host) || slices.Contains(offered, s.Host) {
			continue
		}
		allow := allowOwn && s.File == ""
		if !allowOwn && canAsk() {
			question := fmt.Sprintf("Allow %s, which %s uses?", s.Host, s.Manager)
			if s.File != "" {
				question = fmt.Sprintf("Allow %s, which the project's %s names?", s.Host, s.File)
			}
			if allow, err = confirm(text.Escape(question)); err != nil {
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
