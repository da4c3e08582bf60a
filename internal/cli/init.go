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
		starter, err := newApp().NewStarter(root)
		if err != nil {
			return err
		}
		var ask func(registry.Suggestion) (bool, error)
		if canAsk() {
			ask = askForRegistry
		}
		allowed, offered, err := app.ChooseRegistries(registry.Hosts(starter.Root), allowRegistries, ask)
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

func askForRegistry(s registry.Suggestion) (bool, error) {
	question := fmt.Sprintf("Allow %s, which %s uses?", s.Host, s.Manager)
	if s.File != "" {
		question = fmt.Sprintf("Allow %s, which the project's %s names?", s.Host, s.File)
	}
	return confirm(text.Escape(question))
}
