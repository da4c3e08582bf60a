package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/policy"
)

func builtinCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:       "builtin [NAME]",
		Short:     "Print a built-in policy, the credential catalogue or a built-in list of files",
		GroupID:   groupPolicy,
		Example:   "  escrow builtin default",
		Args:      usageArgs(cobra.MaximumNArgs(1)),
		ValidArgs: policy.Builtins(),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		answer := struct {
			Version int      `json:"version"`
			Names   []string `json:"names,omitempty"`
			Source  string   `json:"source,omitempty"`
		}{Version: jsonVersion}
		if len(args) == 0 {
			answer.Names = policy.Builtins()
		} else if answer.Source, err = policy.Builtin(args[0]); err != nil {
			return usage(err)
		}
		switch {
		case asJSON:
			err = printJSON(answer)
		case len(args) == 0:
			_, err = fmt.Println(strings.Join(answer.Names, "\n"))
		default:
			_, err = fmt.Print(answer.Source)
		}
		return err
	}
	return cmd
}
