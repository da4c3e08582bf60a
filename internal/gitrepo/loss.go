package gitrepo

import (
	"maps"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

// Stash is the ref whose log holds the stashes.
const Stash = "refs/stash"

// Edit is what the sandbox did to a repository of the host.
type Edit struct {
	Host *Repo
	// Now is the host's State. Started and Staged are the sandbox's, before and after.
	Now, Started, Staged State
	// Read gives the sandbox's files.
	Read    Reader
	Objects *Objects
}

// LostCommits describes the host's commits that the edit would make unreachable, or returns "". Commits that an
// amend or a rebase replaced do not count, while the reflog has them. whole says that the checked-out commit is
// lost, with its history back to the root.
func (e Edit) LostCommits() (loss string, whole bool) {
	now, started, staged := e.Now.tips(), e.Started.tips(), e.Staged.tips()
	after := maps.Clone(now)         // the host's refs that the edit does not change
	abandoned := map[string]string{} // the old tips of the refs that it deletes or moves, other than forward
	for name, id := range now {
		// A ref that the host has moved too is a conflict, and stays.
		if id == staged[name] || id != started[name] {
			continue
		}
		delete(after, name)
		if holdsUserWork(name) && (staged[name] == "" || !e.Objects.reaches(staged[name], id)) {
			abandoned[name] = id
		}
	}
	if len(abandoned) == 0 {
		return "", false
	}
	var kept []string
	for name, id := range staged {
		if id != started[name] && name != Stash {
			kept = append(kept, e.tipWithRewritten(name, id)...)
		}
	}
	delete(after, Stash)
	lost := e.Objects.revList(idsOf(abandoned), append(kept, idsOf(after)...), longWalk)
	isLost := make(map[*commit]bool, len(lost.commits))
	for _, c := range lost.commits {
		isLost[c] = true
	}
	maps.DeleteFunc(abandoned, func(_, id string) bool { return !isLost[e.Objects.commit(id)] })
	if len(abandoned) == 0 {
		return "", false
	}
	refs := listRefs(slices.Sorted(maps.Keys(abandoned)))
	if lost.partial {
		return refs + " (too much history to check what is lost)", false
	}
	isRoot := func(c *commit) bool { return c.tree != "" && len(c.parents) == 0 }
	return lost.count("commit") + " of " + refs, isLost[e.Objects.commit(e.Now.Commit)] && lost.has(isRoot)
}

// holdsUserWork reports whether a ref can hold the user's work, unlike those that git keeps for itself or that a
// fetch brings back.
func holdsUserWork(name string) bool {
	return name == "HEAD" || slices.ContainsFunc([]string{branchPrefix, "refs/tags/", "refs/notes/"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// tipWithRewritten gives a staged ref's tip, and the earlier ones that the sandbox rewrote on the way to it.
func (e Edit) tipWithRewritten(name, tip string) []string {
	hostLatest := latestReflogEntry(e.Host.reflog(e.Now, name))
	tips := []string{tip}
	for m := range reflogEntries(e.stagedReflog(name)) {
		if m == hostLatest {
			break
		}
		if m.rewrites() && m.from != "" && e.Objects.reaches(tips[len(tips)-1], m.to) {
			tips = append(tips, m.from)
		}
	}
	return tips
}

// stagedReflog gives the sandbox's log of a ref. It may be empty if the sandbox has not changed it.
func (e Edit) stagedReflog(name string) []byte {
	if e.Staged.InTables() {
		return e.Staged.TableLog(name)
	}
	rel := e.Now.CommonPrefix + "logs/" + name
	if name == "HEAD" {
		rel = e.Now.GitPrefix + "logs/HEAD"
	}
	reflog, _ := e.Read(rel)
	return reflog
}

func listRefs(names []string) string {
	const maxListed = 3
	var short []string
	for _, name := range names[:min(len(names), maxListed)] {
		if name == "HEAD" {
			name = "the detached HEAD"
		}
		short = append(short, text.Shorten(text.Escape(strings.TrimPrefix(strings.TrimPrefix(name, branchPrefix), "refs/")), 60))
	}
	if len(names) > maxListed {
		short = append(short, "...")
	}
	return strings.Join(short, ", ")
}

// LostStashes counts the host's stashes that the sandbox dropped. started and staged are the stash's reflog file
// as the sandbox found it and as it left it.
func (e Edit) LostStashes(started, staged []byte) (lost int) {
	stashes := func(state State, reflog []byte) map[string]bool {
		ids := map[string]bool{}
		if state.InTables() {
			reflog = state.TableLog(Stash)
		}
		if top := state.Refs[Stash]; top != "" {
			ids[top] = true
			for m := range reflogEntries(reflog) {
				ids[m.to] = true
			}
		}
		return ids
	}
	before, after := stashes(e.Started, started), stashes(e.Staged, staged)
	for id := range stashes(e.Now, e.Host.reflog(e.Now, Stash)) {
		if before[id] && !after[id] {
			lost++
		}
	}
	return lost
}
