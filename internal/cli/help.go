package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// groupFlagsInHelp lists the flags that many commands share after a command's own.
func groupFlagsInHelp(root *cobra.Command) {
	standard := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		var groups string
		if cmd.Flags().Lookup("commit") != nil {
			groups += takeGroup(cmd, "With --commit:", func(other *cobra.Command) { addCommitFlags(other.Flags()) })
		}
		if cmd.Flags().Lookup("blueprint") != nil {
			groups += takeGroup(cmd, "Policy flags:", func(other *cobra.Command) { addPolicyFlags(other) })
		}
		if err := standard(cmd); err != nil {
			return err
		}
		_, err := fmt.Fprint(cmd.OutOrStderr(), groups)
		return err
	})
}

// takeGroup hides those of cmd's flags that add gives a command, and describes them under a heading.
func takeGroup(cmd *cobra.Command, heading string, add func(*cobra.Command)) string {
	var other cobra.Command
	add(&other)
	group := other.Flags()
	group.SortFlags = false
	group.VisitAll(func(flag *pflag.Flag) { _ = cmd.Flags().MarkHidden(flag.Name) })
	return "\n" + heading + "\n" + group.FlagUsages()
}
