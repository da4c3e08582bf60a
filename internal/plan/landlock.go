package plan

import (
	"cmp"
	"slices"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// lowering turns the mounts that a policy calls for into what Landlock and a copy can do alone.
type lowering struct {
	*compiler
	low *Plan

	copiedOut []string               // passthrough directories that go by way of the copy
	exposed   map[MountKind][]string // below a Pass, where nothing can hold them back
	guarded   []string               // protected, but in the copy
}

func (c *compiler) withoutMounts(f *Findings, h host.Host) (*Plan, Report) {
	net := c.policy.Net
	l := &lowering{compiler: c, exposed: map[MountKind][]string{}, low: &Plan{
		Isolation: Landlock, LandlockABI: h.LandlockABI, Unsupervised: h.NoListener, UDP: net.Open(),
		Mounts: []Mount{}, Grants: []Grant{}, CopyGrants: c.plan.Grants, Lent: c.plan.Lent,
	}}
	for _, m := range c.plan.Mounts {
		l.lower(m)
	}
	l.cutHoles(f)
	l.grantHost(f)
	return l.low, l.report(f)
}

// Above returns the deepest Stage or Pass that holds path.
func (p *Plan) Above(path string) (top Mount) {
	for _, m := range p.Mounts {
		if (m.Kind == Stage || m.Kind == Pass) && tree.Within(path, m.Path) {
			top = m
		}
	}
	return top
}

// passed reports whether Landlock lets writes to path reach the host.
func (l *lowering) passed(path string) bool {
	return slices.ContainsFunc(l.low.Mounts, func(m Mount) bool { return m.Kind == Pass && tree.Within(path, m.Path) })
}

func (l *lowering) lower(m Mount) {
	above := l.low.Above(m.Path)
	switch {
	case m.Kind == Pin:
	case (m.Kind == Stage || m.Kind == Protect || m.Kind == Mask) && l.passed(m.Path):
		if m.Rule != hostSocketRule {
			l.exposed[m.Kind] = append(l.exposed[m.Kind], m.Path)
		}
	case m.Kind == Pass && above.Kind == Stage && l.goesByCopy(m):
		l.copiedOut = append(l.copiedOut, m.Path)
	case m.Kind == Protect && above.Kind == Stage:
		l.guarded = append(l.guarded, m.Path)
	case m.Kind == Protect, m.Rule == hostSocketRule:
	default:
		l.low.Mounts = append(l.low.Mounts, m)
	}
}

// goesByCopy reports whether a passthrough directory has to be copied out: a
// grant cannot spare what is in it, and in the project a link would not pass for it.
func (l *lowering) goesByCopy(pass Mount) bool {
	if l.policy.Decide(policy.OpWrite, policy.Target{Path: pass.Path, Dir: pass.Dir}).Verb != policy.VerbPassthrough {
		return false
	}
	return l.hidesProject() && tree.Within(pass.Path, l.policy.Root) || slices.ContainsFunc(l.plan.Mounts, func(m Mount) bool {
		return (m.Kind == Stage || m.Kind == Protect || m.Kind == Mask && m.Rule != hostSocketRule) && tree.Within(m.Path, pass.Path)
	})
}

// hidesProject reports whether the project is copied whole, so that the real one can be closed.
func (l *lowering) hidesProject() bool {
	return l.low.Above(l.policy.Root).Kind == Stage && !tree.Within(l.policy.Home, l.policy.Root)
}

func (l *lowering) cutHoles(f *Findings) {
	holes := []Hole{{"/dev", true}, {"/run", true}}
	if l.hidesProject() {
		holes = append(holes, Hole{l.policy.Root, true})
	}
	for _, m := range l.low.Mounts {
		if m.Kind == Mask {
			holes = append(holes, Hole{m.Path, m.Dir})
		}
	}
	for _, point := range f.Points {
		if point.Has(OnTheWay) && !l.passed(point.Path) {
			holes = append(holes, Hole{point.Path, true})
		}
	}
	// No grant can be taken back, so what a rule names is left out even before it exists.
	for _, rule := range l.policy.Rules {
		path, literal := rule.Literal()
		if literal && rule.Verb == policy.VerbDeny && !rule.Soft && !tree.Within(path, "/proc") && !l.passed(path) &&
			l.policy.Decide(policy.OpRead, policy.Target{Path: path}).Verb == policy.VerbDeny {
			holes = append(holes, Hole{Path: path})
		}
	}
	slices.SortStableFunc(holes, func(a, b Hole) int { return tree.Compare(a.Path, b.Path) })
	l.low.Holes = slices.CompactFunc(holes, func(a, b Hole) bool { return a.Path == b.Path })
}

func (l *lowering) inHole(path string) bool {
	return slices.ContainsFunc(l.low.Holes, func(hole Hole) bool { return tree.Within(path, hole.Path) })
}

// accessAt is what the policy's grants add up to at path.
func (l *lowering) accessAt(path string) (access Access) {
	for _, grant := range l.plan.Grants {
		if tree.Within(path, grant.Path) {
			access |= grant.Access
		}
	}
	return access
}

// grantHost gives reading and executing where the policy does, and writing only where it passes through.
func (l *lowering) grantHost(f *Findings) {
	const looking = Read | Execute | Connect
	granted := map[string]Access{}
	for _, grant := range l.plan.Grants {
		if !l.inHole(grant.Path) {
			granted[grant.Path] = grant.Access & looking
		}
		if l.passed(grant.Path) {
			granted[grant.Path] = grant.Access
		}
	}
	for _, m := range l.low.Mounts {
		switch access := l.accessAt(m.Path); m.Kind {
		case Pass:
			granted[m.Path] |= access
		case Device:
			if l.policy.Decide(policy.OpWrite, policy.Target{Path: m.Path, Dir: m.Dir}).Verb != policy.VerbPassthrough {
				access &= looking
			}
			granted[m.Path] |= access &^ Create
		case Share:
			granted[m.Path] |= access & looking
		case Socket:
			granted[m.Path] |= Connect
		default:
		}
	}
	// A grant inside a softly denied directory lifts the deny.
	for _, path := range f.pointsWhere(Granted, l.liftsDeny) {
		if l.inHole(path) {
			granted[path] |= l.accessAt(path) & looking
		}
	}
	for path, access := range granted {
		if access != 0 {
			l.low.Grants = append(l.low.Grants, Grant{path, access})
		}
	}
	slices.SortFunc(l.low.Grants, func(a, b Grant) int { return cmp.Compare(a.Path, b.Path) })
}

func (l *lowering) liftsDeny(point Point) bool {
	path := point.Path
	if slices.ContainsFunc(l.plan.Mounts, func(m Mount) bool { return m.Kind == Mask && tree.Within(path, m.Path) }) {
		return false
	}
	return !tree.Within(path, "/dev") && !tree.Within(path, "/run") && (!l.hidesProject() || !tree.Within(path, l.policy.Root)) &&
		l.policy.Decide(policy.OpRead, point.Target()).Decision != policy.Denied
}
