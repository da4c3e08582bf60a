package commit

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/history"
	"github.com/escrow/escrow/internal/tree"
)

// land writes the new objects and tags, and a new branch for each tip that the sandbox made.
func (r *repositoryPlan) land() {
	for _, w := range r.writes {
		if w.after.Type == tree.File && r.part(w) == gitrepo.Object {
			w.after.Mode &= 0o777
			r.Plan.writes = append(r.Plan.writes, w)
		}
	}
	started, staged := r.sandboxRefs()
	own, landed, others := r.before.CommonPrefix, len(r.Branches), staged.OtherTips(started)
	if staged.Commit != "" && staged.Commit != started.Commit {
		r.addBranch(own, "HEAD", staged.Commit)
	}
	for _, ref := range slices.Sorted(maps.Keys(others)) {
		r.addBranch(own, ref, others[ref])
	}
	for _, ref := range slices.Sorted(maps.Keys(staged.Refs)) {
		switch id := staged.Refs[ref]; {
		case id == started.Refs[ref]:
		case ref == gitrepo.Stash:
			r.addBranch(own, ref, id)
		case strings.HasPrefix(ref, "refs/tags/") && r.now.Refs[ref] == "":
			if w := r.refWrite(own+ref, id); w.host.Type == tree.Absent {
				r.Plan.writes = append(r.Plan.writes, w)
			}
		}
	}
	r.landSubmodules()
	outcome := "kept your refs and index; the session moved no branch"
	if len(r.Branches) > landed {
		outcome = "kept your refs and index; the session's commits are on " + strings.Join(r.Branches[landed:], ", ")
	}
	r.Resolved = append(r.Resolved, Finding{r.gitDir, outcome})
}

// landSubmodules does the same for the tips in submodules that the host has too.
func (r *repositoryPlan) landSubmodules() {
	for _, rel := range r.changed {
		ref := gitrepo.RefName(rel)
		prefix := strings.TrimSuffix(rel, ref)
		if !strings.HasPrefix(rel, "modules/") || prefix == r.before.CommonPrefix || ref != "HEAD" && !strings.HasPrefix(ref, "refs/heads/") {
			continue
		}
		data, _ := r.review.StagedReader(r.gitDir, r.UpTo)(rel)
		id := strings.TrimSpace(string(data))
		if onHost, _ := r.review.Host.Stat(tree.Join(r.gitDir, prefix+"objects")); onHost.Type == tree.Dir && gitrepo.IsObjectID(id) {
			r.addBranch(prefix, ref, id)
		}
	}
}

// addBranch gives the tip of a staged ref a name that the repository at prefix does not use yet.
func (r *repositoryPlan) addBranch(prefix, ref, commit string) {
	wanted, where := gitrepo.BranchName(r.Session), ""
	if ref != "HEAD" {
		wanted += "-" + strings.ReplaceAll(strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "heads/"), "/", "-")
	}
	if prefix != r.before.CommonPrefix {
		where = " in " + strings.TrimSuffix(prefix, "/")
	}
	packed := r.packedRefs(tree.Join(r.gitDir, prefix+"packed-refs"))
	for n, name := 1, wanted; ; n, name = n+1, wanted+"-"+strconv.Itoa(n+1) {
		ref := "refs/heads/" + name
		if where != "" || r.now.Refs[ref] != commit {
			w := r.refWrite(prefix+ref, commit)
			if packed[ref] != "" || w.host.Type != tree.Absent || slices.Contains(r.Branches, name+where) {
				continue
			}
			r.Plan.writes = append(r.Plan.writes, w)
		}
		r.Branches = append(r.Branches, name+where)
		return
	}
}

func (r *repositoryPlan) refWrite(rel, id string) *write {
	w := &write{path: tree.Join(r.gitDir, rel), after: history.Version{Type: tree.File, Mode: 0o644}, data: []byte(id + "\n")}
	w.host, _ = r.review.Host.Stat(w.path)
	return w
}

// packedRefs reads a packed-refs file of the host, if there is one.
func (p *Plan) packedRefs(path string) map[string]string {
	file, _, err := p.review.Host.OpenFile(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(file)
	return gitrepo.ParsePackedRefs(data)
}
