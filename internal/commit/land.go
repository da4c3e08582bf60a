package commit

import (
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/gitrepo/reftable"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// land writes the new objects and tags, and a new branch for each tip that the sandbox made.
func (r *repositoryPlan) land() error {
	for _, w := range r.writes {
		if w.after.Type == tree.File && r.part(w) == gitrepo.Object {
			w.after.Mode &= 0o777
			r.Plan.writes = append(r.Plan.writes, w)
		}
	}
	landed := len(r.Branches)
	for _, refs := range r.repos {
		if err := (&landing{refs, map[string]reftable.Ref{}}).land(); err != nil {
			return err
		}
	}
	outcome := "kept your refs and index; the session moved no branch"
	if len(r.Branches) > landed {
		outcome = "kept your refs and index; the session's commits are on " + strings.Join(r.Branches[landed:], ", ")
	}
	r.Resolved = append(r.Resolved, Finding{r.gitDir, outcome})
	return nil
}

// landing gathers the refs that one repository gains.
type landing struct {
	*refPlan
	added map[string]reftable.Ref
}

func (l *landing) land() error {
	started, staged := l.sandboxRefs()
	others := staged.OtherTips(started)
	switch {
	case staged.Commit == "" || staged.Commit == started.Commit:
	case l.isSubmodule() && staged.Head != "":
		others[staged.Head] = staged.Commit
	default:
		l.addBranch("HEAD", staged.Commit)
	}
	for _, ref := range slices.Sorted(maps.Keys(others)) {
		l.addBranch(ref, others[ref])
	}
	for _, ref := range slices.Sorted(maps.Keys(staged.Refs)) {
		switch id := staged.Refs[ref]; {
		case id == started.Refs[ref]:
		case ref == gitrepo.Stash:
			l.addBranch(ref, id)
		case strings.HasPrefix(ref, "refs/tags/") && l.isFree(ref):
			l.added[ref] = staged.TableRef(ref)
		}
	}
	if l.now.InTables() {
		return l.writeTable()
	}
	for name, ref := range l.added {
		l.Plan.writes = append(l.Plan.writes, l.refWrite(name, ref.ID))
	}
	return nil
}

// addBranch gives the tip of a staged ref a name that the repository does not use yet.
func (l *landing) addBranch(ref, commit string) {
	wanted, where := gitrepo.BranchName(l.Session), ""
	if ref != "HEAD" {
		wanted += "-" + strings.ReplaceAll(strings.TrimPrefix(strings.TrimPrefix(ref, "refs/"), "heads/"), "/", "-")
	}
	if above, _, _ := strings.Cut(wanted, "/"); l.now.Refs["refs/heads/"+above] != "" {
		wanted = strings.Replace(wanted, "/", "-", 1) // git allows no branch below another
	}
	if l.isSubmodule() {
		where = " in " + strings.TrimSuffix(l.before.CommonPrefix, "/")
	}
	for n, name := 1, wanted; ; n, name = n+1, wanted+"-"+strconv.Itoa(n+1) {
		if ref := "refs/heads/" + name; l.isFree(ref) {
			l.added[ref] = reftable.Ref{ID: commit}
		} else if l.now.Refs[ref] != commit {
			continue
		}
		l.Branches = append(l.Branches, name+where)
		return
	}
}

// isFree reports whether a ref can be made without touching another.
func (l *landing) isFree(name string) bool {
	for other := range l.now.Refs {
		if tree.Within(other, name) || tree.Within(name, other) {
			return false
		}
	}
	if _, taken := l.added[name]; taken || l.now.TableRef(name) != (reftable.Ref{}) {
		return false
	}
	return l.now.InTables() || l.refWrite(name, "").host.Type == tree.Absent
}

func (l *landing) writeTable() error {
	host, now, err := l.readHostStack(l.repo.CommonDir)
	if err != nil {
		return err
	}
	want := reftable.Contents{Refs: maps.Clone(l.added), Logs: now.Logs}
	maps.Copy(want.Refs, now.Refs)
	for name, ref := range l.added {
		if !want.Refs[name].Same(ref) {
			l.Conflicts = append(l.Conflicts, Finding{l.gitDir, "you have just made " + name + "; commit again"})
		}
	}
	s, err := l.extend(host, now, want, host.IDSize())
	l.Plan.writes, l.Plan.stacks = append(l.Plan.writes, s.files...), append(l.Plan.stacks, s)
	return err
}

func (r *refPlan) refWrite(name, id string) *write {
	w := &write{path: tree.Join(r.repo.CommonDir, name), after: versions.Version{Type: tree.File, Mode: 0o644}, data: []byte(id + "\n")}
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
