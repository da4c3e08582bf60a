package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/egress"
)

// agentStart describes the run to package agent. With no agent it asks for nothing.
func (l *launcher) agentStart() agent.Start {
	return agent.Start{Name: l.agent(), Home: os.Getenv("HOME"), Argv: l.argv, Environ: os.Environ(), AsRoot: os.Geteuid() == 0}
}

// readyAgent says what will keep an agent from working, gives it its variables, and returns the command line to run.
func (r *runner) readyAgent() []string {
	start := r.agentStart()
	if r.findings != nil {
		for _, line := range start.Hints(r.findings.Policy) {
			r.notice("%s", line)
		}
	}
	for _, variable := range start.Variables() {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // fails only on a malformed name
	}
	return start.Command()
}

// withoutTelemetry leaves out the refusals that every run of an agent has. The audit log keeps them.
func (r *runner) withoutTelemetry(refused []egress.Refusal) []egress.Refusal {
	start := r.agentStart()
	return slices.DeleteFunc(refused, func(refusal egress.Refusal) bool { return start.IsTelemetry(refusal.Host) })
}
