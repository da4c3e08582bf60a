package app

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/survey"
)

// Warnings says where the sandbox that this run started has less than the user may expect.
func (r *Run) Warnings() (warnings []string) {
	compiled := r.Compiled()
	if compiled == nil || r.Joined {
		return nil
	}
	if why := r.launcher.isolation.Why; why != nil {
		how := "which is slower"
		if compiled.Plan.Copies() {
			how = "in a copy"
		}
		warnings = append(warnings, fmt.Sprintf("%v, so this runs in the landlock isolation, %s (`escrow doctor --fix` can change that)", why, how))
	}
	if owner, found := r.ownerThatRootCannotOverride(); found {
		warnings = append(warnings, fmt.Sprintf("the project belongs to user %d, and root has no privileges inside: to change it, run escrow as that user", owner))
	}
	warnings = append(warnings, plan.Notices(compiled.Findings, compiled.Report)...)
	if net := compiled.Findings.Policy.Net; net.Online() {
		if err := egress.CheckProxies(r.launcher.app.Environ); err != nil {
			warnings = append(warnings, fmt.Sprintf("connections through your proxy will fail: %v; see https_proxy, http_proxy and all_proxy", err))
		}
	}
	return warnings
}

// ownerThatRootCannotOverride returns the project's owner if root, which has no privileges inside, would need them to write there.
func (r *Run) ownerThatRootCannotOverride() (uid uint32, found bool) {
	if os.Geteuid() != 0 || r.launcher.isolation.Kind != host.Namespaces && !r.options.Direct {
		return 0, false
	}
	var project unix.Stat_t
	if unix.Stat(r.Compiled().Findings.Policy.Root, &project) != nil {
		return 0, false
	}
	return project.Uid, project.Uid != 0 && project.Mode&0o002 == 0
}

// AgentHints says what will keep an agent from working.
func (r *Run) AgentHints() []string {
	if r.Compiled() == nil {
		return nil
	}
	return r.launcher.agentStart().Hints(r.Compiled().Findings.Policy)
}

// Events visits the audit log's events since the run began.
func (r *Run) Events(filter audit.Filter, visit func(audit.Event)) error {
	_, err := audit.Read(r.Session.AuditPath(), r.logStart, filter, func(event audit.Event) error {
		visit(event)
		return nil
	})
	return err
}

// CreatedRisks lists the files that the run created straight on the host, and that the host will run or obey.
func (r *Run) CreatedRisks() ([]plan.CreatedRisk, error) {
	if r.Compiled() == nil {
		return nil, nil
	}
	before := r.Compiled().Findings
	if !before.Policy.ReachesHost() {
		return nil, nil
	}
	after, err := survey.Find(before.Policy, r.launcher.app.surveyCacheDir())
	if err != nil {
		return nil, err
	}
	return plan.CreatedRisks(before, after), nil
}
