package gitrepo

import (
	"cmp"
	"math"
	"slices"

	"github.com/escrow/escrow/internal/text"
)

// How many commits a walk may take: one that only informs, and one that decides.
const (
	shortWalk = 2000
	longWalk  = 50000
)

// span is a set of commits.
type span struct {
	commits []*commit
	partial bool // there were too many to go through
}

func (s span) has(match func(*commit) bool) bool { return slices.ContainsFunc(s.commits, match) }

// follows reports whether a commit of the span has id as a parent.
func (s span) follows(id string) bool {
	return s.has(func(c *commit) bool { return slices.Contains(c.parents, id) })
}

func (s span) count(noun string) string {
	if s.partial {
		return "many " + noun + "s"
	}
	return text.Count(len(s.commits), noun)
}

// only gives the commits that tips lead to and others do not. Like git it goes
// newest first, so a wrong clock can put a commit in that does not belong, but never leave one out.
func (o *Objects) only(tips, others []string, limit int) span {
	const patience = 5 // commits to go on for, in case of a wrong clock
	type mark struct {
		*commit
		excluded, queued bool
	}
	var (
		marks        = map[string]*mark{}
		queue, found []*mark // the queue has the newest last
		left         int
		oldest       = int64(math.MaxInt64)
	)
	add := func(id string, excluded bool) {
		c := o.commit(id)
		m := marks[c.id]
		switch {
		case m == nil && excluded:
			m = &mark{commit: c, excluded: true}
		case m == nil:
			m = &mark{commit: c}
			if found, left = append(found, m), left+1; c.tree != "" {
				oldest = min(oldest, c.time)
			}
		case excluded && !m.excluded:
			m.excluded, left = true, left-1
		default:
			return
		}
		if marks[c.id] = m; !m.queued {
			m.queued = true
			at, _ := slices.BinarySearchFunc(queue, m, func(a, b *mark) int { return cmp.Compare(a.time, b.time) })
			queue = slices.Insert(queue, at, m)
		}
	}
	for _, id := range tips {
		add(id, false)
	}
	for i := 0; i < len(others) && left > 0; i++ {
		add(others[i], true)
	}
	var s span
	for walked, spare := 0, patience; len(queue) > 0 && left > 0 && spare > 0 && !s.partial; walked++ {
		m := queue[len(queue)-1]
		queue, m.queued, s.partial = queue[:len(queue)-1], false, walked == limit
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

// leadsTo reports whether ancestor is tip or in its history.
func (o *Objects) leadsTo(tip, ancestor string) bool {
	ancestor = o.commit(ancestor).id
	return o.commit(tip).id == ancestor || o.only([]string{tip}, []string{ancestor}, longWalk).follows(ancestor)
}
