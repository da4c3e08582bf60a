package app

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/wire"
	"github.com/escrow/escrow/internal/witness"
)

// SelfTest witnesses a fixed policy on files of its own.
func (a *App) SelfTest(ctx context.Context, isolation string) (*witness.Envelope, error) {
	l := a.newLauncher(LaunchOptions{Isolation: isolation}, nil)
	directory, err := l.openDirectory()
	if err != nil {
		return nil, err
	}
	stateDir, _ := a.StateDir() // it has just been opened
	test, err := witness.NewSelfTest(stateDir)
	if err != nil {
		return nil, err
	}
	defer test.Close()
	return witness.Run(ctx, witness.Request{
		Specimen: test.Specimen, Policy: test.Policy, Sessions: directory, Timeout: witness.DefaultTimeout, Compile: l.compileForWitness,
	})
}

func (a *App) verifySandbox(ctx context.Context) error {
	envelope, err := a.SelfTest(ctx, session.Auto)
	if err == nil {
		err = envelope.Proves()
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("the walls were not seen to hold on this Mac: %w", err), "`escrow witness --self-test` shows each probe; until it passes, use a Linux virtual machine")
	}
	return nil
}

// verifySandboxOnce runs the self-test before the first run on a Mac, and again after an update of escrow or the system.
func (a *App) verifySandboxOnce(ctx context.Context) error {
	const kind = "witnessed"
	if host.Best() != host.Seatbelt {
		return nil
	}
	stateDir, err := a.StateDir()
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
	if err := a.verifySandbox(ctx); err != nil {
		return err
	}
	return wire.WriteFile(path, kind, []byte(subject))
}

// addSelfTest adds the self-test to doctor's checks on a Mac.
func (a *App) addSelfTest(ctx context.Context, exam *host.Examination) {
	if _, failed := exam.Failure(); failed || exam.Isolation != host.Seatbelt {
		return
	}
	check := host.Check{Name: "walls", Status: host.OK, Detail: "they held against `escrow witness --self-test`"}
	if err := a.verifySandbox(ctx); err != nil {
		check.Status, check.Detail, check.Fix = host.Failed, err.Error(), hint.Of(err)
	}
	exam.Checks = append(exam.Checks, check)
}
