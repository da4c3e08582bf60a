package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
)

// A fixReport is the state of `doctor --fix`, and its JSON.
type fixReport struct {
	Version int              `json:"version"`
	Host    host.Examination `json:"host"`   // after what ran
	Ran     []string         `json:"ran"`    // the scripts that ran to their end
	Script  string           `json:"script"` // what is left to run as root
}

func fixMachine(exam host.Examination, asJSON, yes bool) error {
	report := fixReport{Version: jsonVersion, Host: exam, Ran: []string{}}
	err := report.applyFixes(asJSON, yes)
	if err == nil && !report.Host.HasBestIsolation() {
		err = hint.Wrap(fmt.Errorf("escrow cannot set up the %s isolation here by itself", host.Best()), "follow the fix that the checks give")
	}
	if asJSON {
		return cmp.Or(printJSON(report), err)
	}
	if err == nil {
		fmt.Println("\nThere is nothing left to run.")
	}
	return err
}

// applyFixes goes on until no fix can be run, because one gap can hide another.
func (r *fixReport) applyFixes(asJSON, yes bool) error {
	for {
		if !asJSON {
			printExamination(os.Stdout, r.Host)
		}
		if r.Script = r.Host.FixScript(); r.Script == "" {
			return nil
		}
		if slices.Contains(r.Ran, r.Script) {
			return errors.New("the commands ran, but the gap that they were to close is still there")
		}
		if !asJSON {
			fmt.Printf("\nTo be run as root:\n\n%s\n", r.Script)
		}
		if !yes {
			// The question makes sense only below the commands.
			if err := askToRun(!asJSON && isTerminal(os.Stdout)); err != nil {
				return err
			}
		}
		if err := host.RunAsRoot(r.Script, os.Stderr); err != nil {
			return err
		}
		r.Ran, r.Script = append(r.Ran, r.Script), ""
		exam, err := examineInNewProcess()
		if err != nil {
			return err
		}
		r.Host = exam
	}
}

func askToRun(shown bool) error {
	notRun := errors.New("the commands were not run")
	if !shown || !canAsk() {
		return needsDecision(hint.Wrap(notRun, "run `escrow doctor --fix` on a terminal, or add --yes"))
	}
	agreed, err := confirm("Run these commands as root?")
	if err == nil && !agreed {
		return needsDecision(notRun)
	}
	return err
}

// examineInNewProcess is needed because a process gets its AppArmor profile only as it starts.
func examineInNewProcess() (host.Examination, error) {
	program, err := os.Executable()
	if err != nil {
		return host.Examination{}, err
	}
	// This reads no policy and runs nothing. Its status is not 0 while a gap is left.
	output, runErr := exec.Command(program, "doctor", "--fix", "--json").Output()
	var report fixReport
	if err := json.Unmarshal(output, &report); err != nil {
		return host.Examination{}, hint.Wrap(fmt.Errorf("examine the machine again: %w", cmp.Or(runErr, err)), "run `escrow doctor`")
	}
	return report.Host, nil
}
