package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/text"
)

func initCommand() *cobra.Command {
	var root string
	var allowRegistries bool
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Write a commented escrow.toml for this project",
		GroupID: groupPolicy,
		Example: "  escrow init",
		Args:    usageArgs(cobra.NoArgs),
	}
	cmd.Flags().StringVarP(&root, "root", "r", "", "take `DIR` as the project")
	cmd.Flags().BoolVar(&allowRegistries, "allow-registries", false, "allow the registries that your own package managers are set to use, without asking")
	cmd.RunE = func(*cobra.Command, []string) error {
		a := newApp()
		starter, err := a.NewStarter(root)
		if err != nil {
			return err
		}
		var ask func(registry.Suggestion) (bool, error)
		var askToUse func(kind string) (bool, error)
		if canAsk() {
			ask = askForRegistry
		}
		if canAsk() && !allowRegistries {
			askToUse = askForCredentials
		}
		suggestions, err := a.OfferCredentials(starter, registry.Hosts(starter.Root), askToUse)
		if err != nil {
			return err
		}
		allowed, offered, err := app.ChooseRegistries(suggestions, allowRegistries, ask)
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
		if len(starter.OfferedUses) > 0 {
			notify("to install with your %s token, which commands then cannot see, list that under use-credentials in the file and run `escrow trust`", strings.Join(starter.OfferedUses, " and "))
		}
		if len(offered) > 0 {
			notify("to install packages from %s, uncomment that in the file and run `escrow trust`", strings.Join(offered, ", "))
		}
		return nil
	}
	return cmd
}

func askForCredentials(kind string) (bool, error) {
	return confirm(fmt.Sprintf("Let commands install with your %s token, without seeing it?", kind))
}

func askForRegistry(s registry.Suggestion) (bool, error) {
	question := fmt.Sprintf("Allow %s, which %s uses?", s.Host, s.Manager)
	if s.File != "" {
		question = fmt.Sprintf("Allow %s, which the project's %s names?", s.Host, s.File)
	}
	return confirm(text.Escape(question))
}
