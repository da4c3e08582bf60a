package plan

import (
	"cmp"
	"slices"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// landlockCompiler turns the mounts that a policy calls for into what Landlock and a copy can do alone, with no listener.
type landlockCompiler struct {
	*compiler
	out *Plan

	copiedOut      []string               // passthrough directories that go by way of the copy
	exposed        map[MountKind][]string // below a Pass, where nothing can hold them back
	writableInCopy []string               // protected paths that can still be changed in the copy
}

func (c *compiler) forLandlock(f *Findings, h host.Host) (*Plan, Report) {
	net := c.policy.Net
	l := &landlockCompiler{compiler: c, exposed: map[MountKind][]string{}, out: &Plan{
		Isolation: Landlock, LandlockABI: h.LandlockABI, Unsupervised: true, UDP: net.Open(),
		Mounts: []Mount{}, Grants: []Grant{}, CopyGrants: c.plan.Grants, Lent: c.plan.Lent,
	}}
	for _, m := range c.plan.Mounts {
		l.translateMount(m)
	}
	l.cutHoles(f)
	l.grantHost(f)
	return l.out, l.report(f)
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

// passesThrough reports whether Landlock lets writes to path reach the host.
func (l *landlockCompiler) passesThrough(path string) bool {
	return slices.ContainsFunc(l.out.Mounts, func(m Mount) bool { return m.Kind == Pass && tree.Within(path, m.Path) })
}

func (l *landlockCompiler) translateMount(m Mount) {
	above := l.out.Above(m.Path)
	switch {
	case m.Kind == Pin:
	case (m.Kind == Stage || m.Kind == Protect || m.Kind == Mask) && l.passesThrough(m.Path):
		if !m.masksHostSocket() {
			l.exposed[m.Kind] = append(l.exposed[m.Kind], m.Path)
		}
	case m.Kind == Pass && above.Kind == Stage && l.needsCopyOut(m):
		l.copiedOut = append(l.copiedOut, m.Path)
	case m.Kind == Protect && above.Kind == Stage:
		l.writableInCopy = append(l.writableInCopy, m.Path)
	case m.Kind == Protect, m.masksHostSocket():
	default:
		l.out.Mounts = append(l.out.Mounts, m)
	}
}

// needsCopyOut reports whether a passthrough directory must be written in the copy and
// then copied to the host. Landlock cannot restrict a path inside a directory that it
// grants, and in the project a symlink to the host's directory would not behave like it.
func (l *landlockCompiler) needsCopyOut(pass Mount) bool {
	if l.policy.Decide(policy.OpWrite, policy.Target{Path: pass.Path, Dir: pass.Dir}).Verb != policy.VerbPassthrough {
		return false
	}
	return l.hidesProject() && tree.Within(pass.Path, l.policy.Root) || slices.ContainsFunc(l.plan.Mounts, func(m Mount) bool {
		restricts := m.Kind == Stage || m.Kind == Protect || m.Kind == Mask && !m.masksHostSocket()
		return restricts && tree.Within(m.Path, pass.Path)
	})
}

// hidesProject reports whether the project is copied whole, so that the real one can be closed.
func (l *landlockCompiler) hidesProject() bool {
	return l.out.Above(l.policy.Root).Kind == Stage && !tree.Within(l.policy.Home, l.policy.Root)
}

func (l *landlockCompiler) cutHoles(f *Findings) {
	holes := []Hole{{"/dev", true}, {"/run", true}}
	if l.hidesProject() {
		holes = append(holes, Hole{l.policy.Root, true})
	}
	for _, m := range l.out.Mounts {
		if m.Kind == Mask {
			holes = append(holes, Hole{m.Path, m.Dir})
		}
	}
	for _, point := range f.Points {
		if point.Has(DeniedAncestor) && !l.passesThrough(point.Path) {
			holes = append(holes, Hole{point.Path, true})
		}
	}
	// A Landlock grant cannot be taken back, so a denied path gets its hole even before it exists.
	for _, rule := range l.policy.Rules {
		path, literal := rule.Literal()
		if !literal || rule.Verb != policy.VerbDeny || rule.Soft || tree.Within(path, "/proc") {
			continue
		}
		if !l.passesThrough(path) && l.policy.Decide(policy.OpRead, policy.Target{Path: path}).Verb == policy.VerbDeny {
			holes = append(holes, Hole{Path: path})
		}
	}
	slices.SortStableFunc(holes, func(a, b Hole) int { return tree.Compare(a.Path, b.Path) })
	l.out.Holes = slices.CompactFunc(holes, func(a, b Hole) bool { return a.Path == b.Path })
}

func (l *landlockCompiler) inHole(path string) bool {
	return slices.ContainsFunc(l.out.Holes, func(hole Hole) bool { return tree.Within(path, hole.Path) })
}

// accessAt is what the policy's grants add up to at path.
func (l *landlockCompiler) accessAt(path string) (access Access) {
	for _, grant := range l.plan.Grants {
		if tree.Within(path, grant.Path) {
			access |= grant.Access
		}
	}
	return access
}

// grantHost gives reading and executing where the policy does, and writing only where it passes through.
func (l *landlockCompiler) grantHost(f *Findings) {
	const readOnlyRights = Read | Execute | Connect
	granted := map[string]Access{}
	for _, grant := range l.plan.Grants {
		if !l.inHole(grant.Path) {
			granted[grant.Path] = grant.Access & readOnlyRights
		}
		if l.passesThrough(grant.Path) {
			granted[grant.Path] = grant.Access
		}
	}
	for _, m := range l.out.Mounts {
		switch access := l.accessAt(m.Path); m.Kind {
		case Pass:
			granted[m.Path] |= access
		case Device:
			if l.policy.Decide(policy.OpWrite, policy.Target{Path: m.Path, Dir: m.Dir}).Verb != policy.VerbPassthrough {
				access &= readOnlyRights
			}
			granted[m.Path] |= access &^ Create
		case Share:
			granted[m.Path] |= access & readOnlyRights
		case Socket:
			granted[m.Path] |= Connect
		default:
		}
	}
	// A grant inside a softly denied directory lifts the deny.
	for _, path := range f.pointsWhere(Granted, l.liftsDeny) {
		if l.inHole(path) {
			granted[path] |= l.accessAt(path) & readOnlyRights
		}
	}
	for path, access := range granted {
		if access != 0 {
			l.out.Grants = append(l.out.Grants, Grant{path, access})
		}
	}
	slices.SortFunc(l.out.Grants, func(a, b Grant) int { return cmp.Compare(a.Path, b.Path) })
}

func (l *landlockCompiler) liftsDeny(point Point) bool {
	path := point.Path
	if slices.ContainsFunc(l.plan.Mounts, func(m Mount) bool { return m.Kind == Mask && tree.Within(path, m.Path) }) {
		return false
	}
	inClosedTree := tree.Within(path, "/dev") || tree.Within(path, "/run") || l.hidesProject() && tree.Within(path, l.policy.Root)
	return !inClosedTree && l.policy.Decide(policy.OpRead, point.Target()).Decision != policy.Denied
}
