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

// LostCommits says which of the host's commits no ref would lead to any more, or "".
// Those that an amend or a rebase replaced do not count, while the reflog has them.
// whole says that the checked-out commit is lost, with its history back to the first.
func (e Edit) LostCommits() (loss string, whole bool) {
	now, started, staged := e.Now.tips(), e.Started.tips(), e.Staged.tips()
	after, left := maps.Clone(now), map[string]string{}
	for name, id := range now {
		// A ref that the host has moved too is a conflict, and stays.
		if id == staged[name] || id != started[name] {
			continue
		}
		if delete(after, name); holdsWork(name) && (staged[name] == "" || !e.Objects.leadsTo(staged[name], id)) {
			left[name] = id
		}
	}
	if len(left) == 0 {
		return "", false
	}
	var kept []string
	for name, id := range staged {
		if id != started[name] && name != Stash {
			kept = append(kept, e.withReplaced(name, id)...)
		}
	}
	delete(after, Stash)
	lost := e.Objects.only(idsOf(left), append(kept, idsOf(after)...), longWalk)
	isLost := make(map[*commit]bool, len(lost.commits))
	for _, c := range lost.commits {
		isLost[c] = true
	}
	maps.DeleteFunc(left, func(_, id string) bool { return !isLost[e.Objects.commit(id)] })
	if len(left) == 0 {
		return "", false
	}
	refs := listRefs(slices.Sorted(maps.Keys(left)))
	if lost.partial {
		return refs + " (too much history to check what is lost)", false
	}
	isRoot := func(c *commit) bool { return c.tree != "" && len(c.parents) == 0 }
	return lost.count("commit") + " of " + refs, isLost[e.Objects.commit(e.Now.Commit)] && lost.has(isRoot)
}

// holdsWork leaves out the refs that git keeps for itself, and those that a fetch brings back.
func holdsWork(name string) bool {
	return name == "HEAD" || slices.ContainsFunc([]string{branchPrefix, "refs/tags/", "refs/notes/"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// withReplaced gives a staged ref's tip, and the earlier ones that the sandbox rewrote on the way to it.
func (e Edit) withReplaced(name, tip string) []string {
	hosts, tips := latestMove(e.Host.reflog(e.Now, name)), []string{tip}
	for m := range movesOf(e.stagedReflog(name)) {
		if m == hosts {
			break
		}
		if m.rewrites() && m.from != "" && e.Objects.leadsTo(tips[len(tips)-1], m.to) {
			tips = append(tips, m.from)
		}
	}
	return tips
}

// stagedReflog gives the sandbox's log of a ref. It may be empty if the sandbox has not changed it.
func (e Edit) stagedReflog(name string) []byte {
	rel := e.Now.CommonPrefix + "logs/" + name
	if e.Staged.InTables() {
		return e.Staged.TableLog(name)
	} else if name == "HEAD" {
		rel = e.Now.GitPrefix + "logs/HEAD"
	}
	reflog, _ := e.Read(rel)
	return reflog
}

func listRefs(names []string) string {
	const most = 3
	var short []string
	for _, name := range names[:min(len(names), most)] {
		if name == "HEAD" {
			name = "the detached HEAD"
		}
		short = append(short, text.Shorten(text.Escape(strings.TrimPrefix(strings.TrimPrefix(name, branchPrefix), "refs/")), 60))
	}
	if len(names) > most {
		short = append(short, "...")
	}
	return strings.Join(short, ", ")
}

// LostStashes counts the host's stashes that the sandbox dropped, given their log file as it found it and as it left it.
func (e Edit) LostStashes(started, staged []byte) (lost int) {
	stashes := func(state State, reflog []byte) map[string]bool {
		ids := map[string]bool{}
		if state.InTables() {
			reflog = state.TableLog(Stash)
		}
		if top := state.Refs[Stash]; top != "" {
			ids[top] = true
			for m := range movesOf(reflog) {
				ids[m.to] = true
			}
		}
		return ids
	}
	found, left := stashes(e.Started, started), stashes(e.Staged, staged)
	for id := range stashes(e.Now, e.Host.reflog(e.Now, Stash)) {
		if found[id] && !left[id] {
			lost++
		}
	}
	return lost
}
