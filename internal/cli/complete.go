package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/text"
)

// completeSession only reads: a Tab must not settle an interrupted commit, as opening the store would.
func completeSession(*cobra.Command, []string, string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
	stateDir, err := policy.StateDir(os.Environ())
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
