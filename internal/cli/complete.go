package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/policy"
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

// completeCredentials offers the types for a command's flags, if it has them.
func completeCredentials(cmd *cobra.Command) {
	if cmd.Flags().Lookup("use-cred") == nil {
		return
	}
	_ = cmd.RegisterFlagCompletionFunc("use-cred", cobra.FixedCompletions(policy.UsableTypes(), cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("allow-cred", func(*cobra.Command, []string, string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
		for _, kind := range policy.CredentialTypes() {
			if slices.Contains(policy.UsableTypes(), kind) {
				kind = cobra.CompletionWithDesc(kind, "hands them over; --use-cred "+kind+" does not")
			}
			found = append(found, kind)
		}
		return found, cobra.ShellCompDirectiveNoFileComp
	})
}
