package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/text"
)

func doctorCommand() *cobra.Command {
	var asJSON, direct, fix, yes bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Try what a run needs on this machine, and say how to fix each gap",
		GroupID: groupPolicy,
		Args:    usageArgs(cobra.NoArgs),
	}
	flags := addPolicyFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&direct, "direct", false, "report as for run --direct")
	cmd.Flags().BoolVar(&fix, "fix", false, "show the commands that give this machine the best isolation, and run them as root if you agree")
	cmd.Flags().BoolVar(&yes, "yes", false, "with --fix, run them without asking")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if yes && !fix {
			return usage(hint.Wrap(errors.New("--yes has nothing to agree to"), "add --fix"))
		}
		a := newApp()
		exam, err := a.Examine(cmd.Context())
		if err != nil {
			return err
		}
		if fix {
			return fixMachine(exam, asJSON, yes)
		}
		if !asJSON {
			printExamination(os.Stdout, exam) // It is of use even if the policy turns out to be faulty.
		}
		diagnosis, err := a.Diagnose(cmd.Context(), exam, *flags, direct)
		if err != nil {
			return err
		}
		if asJSON {
			err = printJSON(struct {
				Version     int              `json:"version"`
				Host        host.Examination `json:"host"`
				PolicyFiles []string         `json:"policy_files"`
				Report      plan.Report      `json:"report"`
			}{jsonVersion, exam, diagnosis.Policy.Files, diagnosis.Report})
		} else if !diagnosis.NoSandbox {
			fmt.Println()
			printPolicyFiles(os.Stdout, diagnosis.Policy)
			printFidelity(os.Stdout, diagnosis.Report)
		}
		return cmp.Or(err, diagnosis.Problem)
	}
	return cmd
}

func printExamination(out io.Writer, exam host.Examination) {
	fmt.Fprintf(out, "Host: %s %s", exam.OS, text.Escape(exam.Kernel))
	if exam.Container != "" {
		fmt.Fprintf(out, ", in %s", text.Escape(exam.Container))
	}
	fmt.Fprintln(out)
	if _, failed := exam.Failure(); !failed {
		fmt.Fprintf(out, "Isolation: %s\n", exam.Isolation)
	}
	for _, check := range exam.Checks {
		fmt.Fprintf(out, "  %-13s %-14s %s\n", check.Name, check.Status, text.Escape(check.Detail))
		if check.Fix != "" {
			// Further lines are a script, which indenting would break.
			first, script, _ := strings.Cut(text.EscapeLines(check.Fix)+"\n", "\n")
			fmt.Fprintf(out, "        fix: %s\n%s", first, script)
		}
	}
}

// hostTrialCommand is what doctor starts inside new namespaces.
func hostTrialCommand() *cobra.Command {
	return &cobra.Command{
		Use:                host.TrialCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return host.Trial(args, os.Stdout) },
	}
}
