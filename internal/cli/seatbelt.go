package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox/seatbelt"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/wire"
	"github.com/escrow/escrow/internal/witness"
)

// seatbeltEnterCommand is what sandbox-exec starts.
func seatbeltEnterCommand() *cobra.Command {
	return &cobra.Command{
		Use:                seatbelt.EnterCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return seatbelt.Enter(args) },
	}
}

// respellCwd undoes `cd ~/APP`, after which a Mac's shell would have the project under a second name.
func respellCwd() {
	if runtime.GOOS != "darwin" {
		return
	}
	if stored, err := syscall.Getwd(); err == nil && policy.Resolve(os.Getenv("PWD")) != stored {
		_ = os.Setenv("PWD", stored)
	}
}

// printProfile prints a profile that sandbox-exec takes, with the report as a comment.
func printProfile(out io.Writer, compiled *plan.Plan, fidelity plan.Report) error {
	var report strings.Builder
	printFidelity(&report, fidelity)
	_, err := fmt.Fprintf(out, "%s\n; A run adds its own files and its proxy's port.\n; %s\n", compiled.SBPL, strings.ReplaceAll(strings.TrimSpace(report.String()), "\n", "\n; "))
	return err
}

// selfTest witnesses a fixed policy on files of its own.
func selfTest(isolation string) (*witness.Envelope, error) {
	l := &launcher{flags: &policy.Flags{}, isolation: session.Isolation{Wanted: isolation}}
	store, err := l.openStore()
	if err != nil {
		return nil, err
	}
	stateDir, _ := policy.StateDir(os.Environ()) // the store has opened it
	test, err := witness.NewSelfTest(stateDir)
	if err != nil {
		return nil, err
	}
	defer test.Close()
	return witness.Run(witness.Request{
		Specimen: test.Specimen, Policy: test.Policy, Store: store, Patience: witness.DefaultPatience,
		Compile: func(p *policy.Policy) (keeper.Spec, *plan.Findings, plan.Report, error) {
			spec, err := l.compile(p)
			return spec, l.findings, l.fidelity, err
		},
	})
}

func proveWalls() error {
	envelope, err := selfTest(session.Auto)
	if err == nil {
		err = envelope.Proves()
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("the walls were not seen to hold on this Mac: %w", err), "`escrow witness --self-test` shows each probe; until it passes, use a Linux virtual machine")
	}
	return nil
}

// proveWallsOnce precedes a run on a Mac, and again after an update of escrow or the system.
func proveWallsOnce() error {
	const kind = "witnessed"
	if host.Best() != host.Seatbelt {
		return nil
	}
	stateDir, err := policy.StateDir(os.Environ())
	if err != nil {
		return err
	}
	self, _ := os.Executable()
	program, err := os.Stat(self)
	if err != nil {
		return err
	}
	_, system := host.KernelVersion()
	path, subject := filepath.Join(stateDir, kind), fmt.Sprintln(system, program.Size(), program.ModTime().UnixNano())
	if record, err := wire.ReadFile(path, kind); err == nil && string(record) == subject {
		return nil
	}
	if err := proveWalls(); err != nil {
		return err
	}
	return wire.WriteFile(path, kind, []byte(subject))
}

// examineWalls adds the self-test to doctor's checks on a Mac.
func examineWalls(exam *host.Examination) {
	if _, failed := exam.Failure(); failed || exam.Isolation != host.Seatbelt {
		return
	}
	check := host.Check{Name: "walls", Status: host.OK, Detail: "they held against `escrow witness --self-test`"}
	if err := proveWalls(); err != nil {
		check.Status, check.Detail, check.Fix = host.Failed, err.Error(), hint.Of(err)
	}
	exam.Checks = append(exam.Checks, check)
}
