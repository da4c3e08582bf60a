package cli

import (
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
)

func explainCommand() *cobra.Command {
	var asJSON, direct bool
	cmd := &cobra.Command{
		Use:     "explain [PATH|URL...]",
		Short:   "Show the policy in force, or the verdict and rule for each target",
		Example: "  escrow explain .env ~/.bashrc https://api.example.com\n  escrow explain 'POST https://api.example.com/v1/charges'",
		GroupID: groupPolicy,
	}
	flags := addPolicyFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&direct, "direct", false, "explain as for run --direct")
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		a := newApp()
		p, isolation, err := a.PolicyToExplain(cmd.Context(), sessionChoice(cmd), *flags, direct)
		if err != nil {
			return err
		}
		if len(targets) == 0 {
			return explainPolicy(a, p, isolation, asJSON)
		}
		return explainTargets(a, p, targets, asJSON)
	}
	return cmd
}

func explainTargets(a *app.App, p *policy.Policy, targets []string, asJSON bool) error {
	explanations, err := a.Explain(p, targets)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(struct {
			Version      int               `json:"version"`
			Explanations []app.Explanation `json:"explanations"`
		}{jsonVersion, explanations})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, e := range explanations {
		printExplanation(table, e)
	}
	return table.Flush()
}

func printExplanation(out io.Writer, e app.Explanation) {
	fmt.Fprintln(out, text.Escape(e.Target))
	for i, verdict := range []*policy.Verdict{e.Read, e.Write, e.Exec, e.Connect, e.Request} {
		if verdict != nil {
			op := []policy.Op{policy.OpRead, policy.OpWrite, policy.OpExec, policy.OpConnect, audit.OpRequest}[i]
			fmt.Fprintf(out, "  %s\t%s\t%s\t(%s)\n", op, verdict.Decision, text.Escape(verdict.Rule), text.Escape(verdict.Source))
		}
	}
	if e.Risk != "" {
		fmt.Fprintf(out, "  risky: %s\n", e.Risk)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(out, "  note: %s\n", text.Escape(note))
	}
	if e.Use != "" {
		fmt.Fprintf(out, "  to use your credentials without showing them: %s\n", text.Escape(e.Use))
	}
	if e.Lift != "" {
		fmt.Fprintf(out, "  to allow it: %s\n", text.Escape(e.Lift))
	}
}
