package review

import (
	"cmp"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitmerge"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
)

// Layouts are those of one repository: on the host, as the sandbox found it, and as it left it.
type Layouts struct{ Now, Started, Staged gitrepo.Layout }

// Layouts gives those of the repository at a prefix in gitDir, after a step. It fails with gitrepo.ErrLayout.
func (r *Review) Layouts(gitDir, prefix string, step int) (layouts Layouts, err error) {
	dir := strings.TrimSuffix(tree.Join(gitDir, prefix), "/")
	layouts.Now, err = (&gitrepo.Repo{GitDir: dir, CommonDir: dir}).Layout()
	layouts.Started = layouts.Now
	// The user may have converted the refs since, so what the sandbox changed says more than the host's configuration.
	changed := r.changedRefs(gitDir, step)
	if list := r.Ledger.Tracks[tree.Join(dir, gitrepo.TableListFile)]; list != nil && list.Base.Type == tree.File && slices.Contains(changed, prefix+gitrepo.TableListFile) {
		layouts.Started.Tables = true
	} else if slices.ContainsFunc(changed, func(rel string) bool { return gitrepo.Owner(rel) == prefix && rel != prefix+gitrepo.TableListFile }) {
		layouts.Started.Tables = false
	}
	layouts.Staged = layouts.Started
	if config := r.Ledger.Tracks[tree.Join(dir, "config")]; config != nil && !config.At(step).Equal(config.Base.Version) {
		data, _ := r.Stored(config.At(step))
		var stagedErr error
		layouts.Staged, stagedErr = gitrepo.ParseLayout(data)
		err = cmp.Or(err, stagedErr)
	}
	return layouts, err
}

type stackKey struct {
	dir  string
	step int
}

// stackEdit has no refs if the stack cannot be read. A commit then stops.
func (r *Review) stackEdit(gitDir, prefix string, step int) gitmerge.StackEdit {
	key, edits := stackKey{strings.TrimSuffix(tree.Join(gitDir, prefix), "/"), step}, r.gitView(gitDir).stacks
	edit, known := edits[key]
	if !known {
		edit, _ = gitmerge.ReadStackEdit(r.Ledger, key.dir, step)
		edits[key] = edit
	}
	return edit
}

// tableRefs is SandboxRefs for a repository in the reftable format.
func (r *Review) tableRefs(gitDir string, before gitrepo.State, step int) (started, staged gitrepo.State) {
	own, common := r.stackEdit(gitDir, before.GitPrefix, step), r.stackEdit(gitDir, before.CommonPrefix, step)
	return before.WithTables(own.Started.View(), common.Started.View()), before.WithTables(own.Staged.View(), common.Staged.View())
}

// stackAt gives a stack as the sandbox had it after one step, on the way to another.
func (r *Review) stackAt(gitDir, prefix string, step, later int) reftable.View {
	if slices.Contains(r.changedRefs(gitDir, step), prefix+gitrepo.TableListFile) {
		return r.stackEdit(gitDir, prefix, step).Staged.View()
	}
	return r.stackEdit(gitDir, prefix, later).Started.View()
}
