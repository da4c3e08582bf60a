package gitrepo

import (
	"cmp"
	"math"
	"slices"

	"github.com/escrow/escrow/internal/text"
)

// The most commits that a walk visits.
const (
	shortWalk = 2000  // where a partial answer will do, as in a description
	longWalk  = 50000 // to decide whether commits would be lost
)

// commitSet is the result of a walk through history.
type commitSet struct {
	commits []*commit
	partial bool // there were too many to go through
}

func (s commitSet) has(match func(*commit) bool) bool { return slices.ContainsFunc(s.commits, match) }

// hasParent reports whether id is a parent of a commit in the set.
func (s commitSet) hasParent(id string) bool {
	return s.has(func(c *commit) bool { return slices.Contains(c.parents, id) })
}

// count formats the size of the set, such as "3 new commits".
func (s commitSet) count(noun string) string {
	if s.partial {
		return "many " + noun + "s"
	}
	return text.Count(len(s.commits), noun)
}

// revList returns the commits that are reachable from tips and not from others, like `git rev-list TIPS --not
// OTHERS`. It visits the newest first, so a wrong clock can add a commit that does not belong, but never leave
// one out.
func (o *Objects) revList(tips, others []string, limit int) commitSet {
	const clockSkewSlop = 5 // commits to go on for, in case of a wrong clock
	type visit struct {
		*commit
		excluded, queued bool
	}
	var (
		visits       = map[string]*visit{}
		queue, found []*visit // the queue has the newest last
		included     int      // how many of found are not excluded
		oldest       = int64(math.MaxInt64)
	)
	add := func(id string, excluded bool) {
		c := o.commit(id)
		m := visits[c.id]
		switch {
		case m == nil && excluded:
			m = &visit{commit: c, excluded: true}
		case m == nil:
			m = &visit{commit: c}
			found = append(found, m)
			included++
			if c.tree != "" {
				oldest = min(oldest, c.time)
			}
		case excluded && !m.excluded:
			m.excluded = true
			included--
		default:
			return
		}
		visits[c.id] = m
		if !m.queued {
			m.queued = true
			at, _ := slices.BinarySearchFunc(queue, m, func(a, b *visit) int { return cmp.Compare(a.time, b.time) })
			queue = slices.Insert(queue, at, m)
		}
	}
	for _, id := range tips {
		add(id, false)
	}
	for i := 0; i < len(others) && included > 0; i++ {
		add(others[i], true)
	}
	var s commitSet
	for walked, spare := 0, clockSkewSlop; len(queue) > 0 && included > 0 && spare > 0 && !s.partial; walked++ {
		m := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		m.queued = false
		s.partial = walked == limit
		for _, parent := range m.parents {
			add(parent, m.excluded)
		}
		if m.time < oldest {
			spare--
		}
	}
	for _, m := range found {
		if !m.excluded {
			s.commits = append(s.commits, m.commit)
		}
	}
	return s
}

// reaches reports whether ancestor is tip or in its history.
func (o *Objects) reaches(tip, ancestor string) bool {
	ancestor = o.commit(ancestor).id
	return o.commit(tip).id == ancestor || o.revList([]string{tip}, []string{ancestor}, longWalk).hasParent(ancestor)
}
