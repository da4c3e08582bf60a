package landlock

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// confineInCopy confines the calling thread for a sandbox that has no supervisor.
func (s *Sandbox) confineInCopy(command sandbox.Command) error {
	rules, err := sandbox.NewRuleset(s.Plan.LandlockABI, true)
	if err != nil {
		return err
	}
	defer rules.Close()
	guard, ports := s.guard, s.Ports()
	guard.TCP = len(ports) > 0 && s.Plan.LandlockABI >= plan.PortsABI
	for i := 0; guard.TCP && i < len(ports); i++ {
		err = errors.Join(err, rules.AllowPort(ports[i]))
	}
	if err := errors.Join(err, s.grantForCopy(rules), rules.AllowStreams(command.Files)); err != nil {
		return err
	}
	if err := sandbox.Confine(rules, command.LogDenials); err != nil {
		return err
	}
	_, err = seccomp.InstallGuarded(0, guard, nil)
	return err
}

func (s *Sandbox) grantForCopy(rules *sandbox.Ruleset) (err error) {
	for _, grant := range slices.Concat(s.Plan.Grants, s.builtinGrants()) {
		err = errors.Join(err, s.allow(rules, grant, s.Plan.Holes))
	}
	for _, grant := range s.Plan.CopyGrants {
		grant.Path = filepath.Join(s.Copy, grant.Path)
		err = errors.Join(err, s.allow(rules, grant, nil))
	}
	return err
}

// builtinGrants are the grants that every sandbox has. /dev/pts is not among them: the user's terminals are there.
func (s *Sandbox) builtinGrants() []plan.Grant {
	grants := []plan.Grant{
		{Path: "/proc", Access: plan.Read}, {Path: "/dev", Access: plan.List},
		{Path: s.Executable, Access: plan.Read | plan.Execute},
		{Path: s.Own, Access: plan.Read | plan.Connect},
		{Path: s.Own + strings.TrimPrefix(sandbox.SSHDir, sandbox.RunDir), Access: plan.Execute},
		{Path: s.Runtime, Access: plan.Modify | plan.Create},
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx"} {
		grants = append(grants, plan.Grant{Path: "/dev/" + name, Access: plan.Read | plan.Modify | plan.Control})
	}
	if path, err := filepath.EvalSymlinks("/etc/resolv.conf"); err == nil && s.Plan.UDP && tree.Within(path, "/run") {
		grants = append(grants, plan.Grant{Path: path, Access: plan.Read})
	}
	return grants
}
