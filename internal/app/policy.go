package app

import (
	"errors"
	"fmt"
	"os"

	"github.com/escrow/escrow/internal/policy"
)

func (a *App) policyOptions(flags policy.Flags, command []string, direct bool) (policy.Options, error) {
	options := policy.Options{Home: a.Getenv("HOME"), Environ: a.Environ, Command: command, Direct: direct, Flags: flags}
	var err error
	if options.Cwd, err = a.Getwd(); err != nil {
		return options, fmt.Errorf("cannot find the current directory: %w", err)
	}
	options.StateDir, err = policy.StateDir(options.Environ)
	return options, err
}

// LoadPolicy loads the policy for running command here. It asks about a project's policy that needs trust, if it can.
func (a *App) LoadPolicy(flags policy.Flags, command []string, direct bool) (*policy.Policy, error) {
	options, err := a.policyOptions(flags, command, direct)
	if err != nil {
		return nil, err
	}
	p, err := policy.Load(options)
	if untrusted, ok := errors.AsType[*policy.UntrustedError](err); ok {
		if a.AskTrust == nil {
			return nil, needsDecision(err)
		}
		if err := a.askForTrust(untrusted.TrustRequest); err != nil {
			return nil, err
		}
		p, err = policy.Load(options)
	}
	if err == nil && len(command) > 0 {
		err = p.MakeUserDir(options.Environ)
	}
	return p, err
}

// policyInForce is the sandbox's own policy inside one. Outside, it leaves out
// what an untrusted project asks for, and says so.
func (a *App) policyInForce(flags policy.Flags, direct bool) (*policy.Policy, error) {
	if a.InsideSandbox() {
		if !flags.IsZero() || direct {
			return nil, invalid(errors.New("policy flags have no effect inside the sandbox"))
		}
		data, err := os.ReadFile(a.Getenv(policy.FileVariable))
		if err != nil {
			return nil, fmt.Errorf("cannot read the sandbox's policy: %w", err)
		}
		return policy.Decode(data)
	}
	options, err := a.policyOptions(flags, nil, direct)
	if err != nil {
		return nil, err
	}
	p, err := policy.Load(options)
	if untrusted, ok := errors.AsType[*policy.UntrustedError](err); ok {
		a.notifyf("%s is not trusted, so only its narrowing rules count here; see `escrow trust`", untrusted.Files[0])
		options.Untrusted = true
		return policy.Load(options)
	}
	return p, err
}
