package cli

import (
	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/text"
)

// completeSession only reads: a Tab must not finish or roll back an interrupted commit, as opening the store would.
func completeSession(*cobra.Command, []string, string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
	stateDir, err := newApp().StateDir()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	names, _ := state.Names(stateDir)
	for _, name := range names {
		if dir, err := state.Open(stateDir, name); err == nil {
			found = append(found, cobra.CompletionWithDesc(name, text.Escape(dir.Root)))
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}
