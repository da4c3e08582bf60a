package learn

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

const maxRefusals = 50_000 // distinct ones, in one run

// Learner collects one run's denials.
type Learner struct {
	guard    *guard
	seen     map[refusal]bool
	wanted   map[Grant][]string // and the targets that were refused
	withheld []Withheld
	reasons  map[string]int // index into withheld
	// Missed counts the denials past the limit, and the events that the log dropped.
	Missed int
}

type refusal struct {
	kind       audit.Kind
	op, target string
}

// New returns a Learner for a run under the policy that options load.
func New(options policy.Options) (*Learner, error) {
	g, err := newGuard(options)
	return &Learner{guard: g, seen: map[refusal]bool{}, wanted: map[Grant][]string{}, reasons: map[string]int{}}, err
}

// Observe takes an event, from any source. Only denials matter.
func (l *Learner) Observe(event audit.Event) {
	l.Missed += event.Dropped
	r := refusal{event.Kind, event.Op, event.Target}
	if event.Kind == audit.Process {
		r.target = event.Process
	}
	if event.Verdict != audit.Denied || l.seen[r] {
		return
	}
	if len(l.seen) >= maxRefusals {
		l.Missed++
		return
	}
	l.seen[r] = true
	switch {
	case event.Kind == audit.Network:
		l.observeHost(event)
	case event.Kind == audit.File && event.Op == audit.OpConnect:
		l.want(Grant{Socket, r.target}, r.target, errors.New("what listens on a socket of the host is outside the sandbox"))
	case event.Kind != audit.MCP && filepath.IsAbs(r.target):
		l.observeFile(r.op, policy.Resolve(r.target))
	}
}

func (l *Learner) observeHost(event audit.Event) {
	d, err := policy.ParseDestination(event.Target)
	if err != nil {
		return
	}
	grant := hostGrant(d)
	err = l.guard.checkHost(grant)
	unlisted := l.guard.policy.Net.Decide(d.Host.String(), d.Port).Decision == policy.Denied
	if err == nil && (!unlisted || event.Op != egress.OpLookup && event.Op != egress.OpConnect) {
		err = errors.New(event.Rule)
	}
	l.want(grant, event.Target, err)
}

func (l *Learner) observeFile(op, path string) {
	grant, asks := Grant{Write, path}, policy.OpCreate
	switch op {
	case audit.OpOpen, audit.OpStat:
		grant.Kind, asks = Read, policy.OpRead
	case audit.OpExec:
		if grant.Kind, asks = Read, policy.OpExec; l.guard.policy.ExecAllowlist {
			grant.Kind = Exec
		}
	case audit.OpWrite, audit.OpChmod, audit.OpDelete, audit.OpRename:
		asks = policy.OpWrite
	}
	info, missing := os.Lstat(path)
	target := policy.Target{Path: path, Dir: missing == nil && info.IsDir()}
	verdict := l.guard.policy.Decide(asks, target)
	// A search through places that are hidden asks for much that is not there.
	if verdict.Decision != policy.Denied || tree.Missing(missing) && asks != policy.OpCreate {
		return
	}
	err := l.guard.check(grant)
	if l.guard.policy.Decide(policy.OpWrite, target).Verb == policy.VerbModify && grant.Kind == Write {
		err = ruleError(verdict)
	}
	switch {
	case err != nil:
	case op == audit.OpCreate || op == audit.OpDelete || op == audit.OpRename || op == audit.OpRenameTo:
		// These are rights on the directory, and a temporary name will not come again.
		if dir := grant.parent(); l.mayFold(dir, grant) {
			grant = dir
		}
	case grant.Kind == Read && verdict.Soft && !l.guard.policy.Unveil:
		grant = l.asMuchOfProject(grant, verdict)
	}
	l.want(grant, path, err)
}

// asMuchOfProject widens a read of another project towards all of it. It is
// denied as one, and a program stops at the first file, never naming the rest.
func (l *Learner) asMuchOfProject(grant Grant, denial policy.Verdict) Grant {
	for {
		dir := grant.parent()
		if l.guard.policy.Decide(policy.OpRead, policy.Target{Path: dir.Target, Dir: true}) != denial || !l.mayFold(dir, grant) {
			return grant
		}
		grant = dir
	}
}

func (l *Learner) want(grant Grant, refused string, objection error) {
	if objection == nil {
		l.wanted[grant] = append(l.wanted[grant], refused)
		return
	}
	if i, ok := l.reasons[objection.Error()]; !ok {
		l.reasons[objection.Error()] = len(l.withheld)
		l.withheld = append(l.withheld, Withheld{Grant: grant, Reason: objection.Error()})
	} else if l.withheld[i].Target != grant.Target {
		l.withheld[i].Others++
	}
}
