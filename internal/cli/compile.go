package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/text"
)

func compileCommand() *cobra.Command {
	var target, isolation string
	var reportOnly, direct bool
	cmd := &cobra.Command{
		Use:     "compile",
		Short:   "Print the plan for a policy and what it enforces, as JSON",
		GroupID: groupPolicy,
		Example: "  escrow compile --report-only\n  escrow compile --target macos",
		Args:    usageArgs(cobra.NoArgs),
	}
	flags := addPolicyFlags(cmd)
	cmd.Flags().StringVar(&target, "target", "", "compile for `TARGET` instead of this machine: macos, or linux-vN with N a Landlock ABI")
	addIsolationFlag(cmd, &isolation)
	cmd.Flags().BoolVar(&reportOnly, "report-only", false, "leave the plan out")
	cmd.Flags().BoolVar(&direct, "direct", false, "compile as for run --direct")
	cmd.Flags().Bool("json", false, "print JSON, as always")
	cmd.RunE = func(*cobra.Command, []string) error {
		h, err := targetHost(target, isolation)
		if err != nil {
			return err
		}
		p, err := loadPolicy(flags, nil, direct)
		if err != nil {
			return err
		}
		_, compiled, fidelity, err := compilePlanFor(p, h)
		if err != nil {
			return err
		}
		if reportOnly {
			compiled = nil
		}
		return printJSON(struct {
			Version     int         `json:"version"`
			Target      string      `json:"target"`
			Root        string      `json:"root"`
			PolicyFiles []string    `json:"policy_files"`
			Plan        *plan.Plan  `json:"plan,omitempty"`
			Report      plan.Report `json:"report"`
		}{jsonVersion, h.Target(), p.Root, p.Files, compiled, fidelity})
	}
	return cmd
}

func targetHost(target, isolation string) (host.Host, error) {
	if target == "" {
		return thisHost(isolation)
	}
	h, err := host.ForTarget(target)
	switch {
	case err != nil:
		return h, usage(err)
	case isolation == session.Auto || isolation == h.Isolation:
	case h.OS == "linux" && (isolation == host.Namespaces || isolation == host.Landlock):
		h.Isolation = isolation
	default:
		return h, usage(hint.Wrap(fmt.Errorf("the %q isolation is not available for %s", isolation, target), "leave out --isolation"))
	}
	return h, nil
}

// thisHost describes this machine in the wanted isolation, or in the one that a run would end up in.
func thisHost(wanted string) (host.Host, error) {
	if err := checkIsolation(wanted); err != nil {
		return host.Host{}, usage(err)
	}
	here := host.Probe()
	if wanted == session.Auto {
		state, _ := policy.StateDir(os.Environ()) // without it, no overlay is tried
		if wanted = host.Best(); wanted == host.Namespaces && here.LandlockABI > 0 && host.WhyNoNamespaces(state) != nil {
			wanted = host.Landlock
		}
	}
	return here.For(wanted), nil
}

// compilePlanIn surveys this machine and compiles p for it. The policy to
// enforce is the one in the findings.
func compilePlanIn(p *policy.Policy, isolation string) (*survey.Findings, *plan.Plan, plan.Report, error) {
	h, err := thisHost(isolation)
	if err != nil {
		return nil, nil, plan.Report{}, err
	}
	return compilePlanFor(p, h)
}

func compilePlanFor(p *policy.Policy, h host.Host) (*survey.Findings, *plan.Plan, plan.Report, error) {
	findings, err := survey.FindFor(p, surveyCacheDir(), h)
	if err != nil {
		return nil, nil, plan.Report{}, err
	}
	compiled, fidelity := plan.Compile(findings, h)
	return findings, compiled, fidelity, nil
}

// surveyCacheDir is "" until a run has made the state directory, which is not for a survey to do.
func surveyCacheDir() string {
	state, err := policy.StateDir(os.Environ())
	if err != nil {
		return ""
	}
	if _, err := os.Stat(state); err != nil {
		return ""
	}
	return filepath.Join(state, "cache")
}

// printPlan shows a plan and its report to a person.
func printPlan(out io.Writer, findings *survey.Findings, compiled *plan.Plan, fidelity plan.Report) error {
	if compiled.Isolation == plan.Seatbelt {
		return printProfile(out, compiled, fidelity)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Project: %s\nIsolation: %s, Landlock ABI %d\n", text.Escape(findings.Policy.Root), compiled.Isolation, compiled.LandlockABI)
	printPolicyFiles(table, findings.Policy)
	if compiled.Isolation == plan.Namespaces {
		fmt.Fprintln(table, "\nMounts, over the host's tree made read-only:")
	} else {
		fmt.Fprintln(table, "\nCopied (stage), written on the host (pass) and left out (mask):")
	}
	for _, m := range compiled.Mounts {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", m.Kind, text.Escape(m.Path), text.Escape(m.Rule))
	}
	printGrants(table, "Landlock grants:", compiled.Grants)
	printGrants(table, "Landlock grants in the copy:", compiled.CopyGrants)
	fmt.Fprintln(table)
	printFidelity(table, fidelity)
	return table.Flush()
}

func printGrants(out io.Writer, heading string, grants []plan.Grant) {
	if len(grants) > 0 {
		fmt.Fprintln(out, "\n"+heading)
	}
	for _, grant := range grants {
		fmt.Fprintf(out, "  %s\t%s\n", grant.Access, text.Escape(grant.Path))
	}
}

func printPolicyFiles(out io.Writer, p *policy.Policy) {
	if len(p.Files) == 0 {
		fmt.Fprintln(out, "Policy: the default")
	}
	for _, file := range p.Files {
		fmt.Fprintf(out, "Policy: %s\n", text.Escape(file))
	}
}

func printFidelity(out io.Writer, fidelity plan.Report) {
	fmt.Fprintln(out, "What is enforced:")
	for _, name := range fidelity.Names() {
		capability := fidelity.Capabilities[name]
		fmt.Fprintf(out, "  %-13s %-14s %s\n", name, capability.Status, capability.Mechanism)
		for _, shortfall := range capability.Shortfalls {
			fmt.Fprintf(out, "      - %s\n", text.Escape(shortfall.Reason))
			if shortfall.Fix != "" {
				fmt.Fprintf(out, "        fix: %s\n", text.Escape(shortfall.Fix))
			}
		}
	}
}
