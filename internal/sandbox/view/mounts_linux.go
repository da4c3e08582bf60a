package view

import (
	"slices"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// mountKind says where the files below a mount come from, and where changes to them go.
type mountKind uint8

const (
	readOnly mountKind = iota // the host's
	staged                    // the stage's over the host's
	passed                    // the host's, writable
	socket                    // one of the host's that the sandbox may connect to
	device
	ownReadOnly
	ownWritable
	ownProcesses // the host's /proc, less other processes
	ownTerminals // the host's /dev/pts, less other terminals
)

// A mount is one piece of the View. Only the keeper knows of it.
type mount struct {
	kind   mountKind
	path   string
	source string // the real path, which for staged is the host's
	// inStage says that a staged mount lies above, in which the sandbox may have removed the place of this one.
	inStage bool
}

// isHosts reports whether the mount has the host's ordinary files, to which the policy applies.
func (m *mount) isHosts() bool { return m.kind <= socket }

func (m *mount) isWritable() bool {
	return m.kind == staged || m.kind == passed || m.kind == ownWritable
}

func (m *mount) real(path string) string {
	if m.source == m.path {
		return path
	}
	return rebase(path, m.path, m.source)
}

// addMounts adds the plan's mounts to the sandbox's own.
func (v *View) addMounts() {
	kinds := map[plan.MountKind]mountKind{plan.Stage: staged, plan.Pass: passed, plan.Share: readOnly, plan.Socket: socket, plan.Device: device}
	v.mounts = slices.Insert(v.mounts, 0, &mount{kind: readOnly, path: "/", source: "/"})
	for _, m := range v.Plan.Mounts {
		isReplaced := func(own *mount) bool { return own.path == m.Path && own.source == v.own(replacedDir+m.Path) }
		if kind, brings := kinds[m.Kind]; brings && !slices.ContainsFunc(v.mounts, isReplaced) {
			v.mounts = append(v.mounts, &mount{kind: kind, path: m.Path, source: m.Path})
		}
	}
	// Of two at one path, the later comes out first.
	slices.SortStableFunc(v.mounts, func(a, b *mount) int { return tree.Compare(a.path, b.path) })
	slices.Reverse(v.mounts)
	for i, m := range v.mounts {
		m.inStage = m.isHosts() && m.kind != staged && slices.ContainsFunc(v.mounts[i+1:], func(above *mount) bool {
			return above.kind == staged && tree.Within(m.path, above.path)
		})
	}
}

func (v *View) mountOf(path string) *mount {
	for _, m := range v.mounts {
		if !tree.Within(path, m.path) {
			continue
		}
		if m.inStage {
			if layers, err := v.layersOf(m.path); err != nil || layers.hidesHost {
				continue
			}
		}
		return m
	}
	return v.mounts[len(v.mounts)-1]
}

// holdsMount reports whether a mount is at or below path, which can therefore be neither removed nor renamed.
func (v *View) holdsMount(path string) bool {
	return slices.ContainsFunc(v.mounts, func(m *mount) bool { return tree.Within(m.path, path) && v.mountOf(m.path) == m })
}

// Stages reports whether the changes to path go to the stage.
func (v *View) Stages(path string) bool {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.mountOf(path).kind == staged && !v.covers.hidesStage(path)
}

// pathInView returns the View's name for a real path.
func (v *View) pathInView(real string) string {
	if tree.Within(real, v.Upper) {
		return rebase(real, v.Upper, "/")
	}
	if !tree.Within(real, v.Own) {
		return real
	}
	for _, m := range v.mounts {
		if tree.Within(real, m.source) && tree.Within(m.source, v.Own) {
			return rebase(real, m.source, m.path)
		}
	}
	if original, isCopy := v.handles.programs[real]; isCopy {
		return original
	}
	return real
}

// mountIsStaged reports whether some staged mount holds path.
func (v *View) mountIsStaged(path string) bool {
	return slices.ContainsFunc(v.mounts, func(m *mount) bool { return m.kind == staged && tree.Within(path, m.path) })
}
