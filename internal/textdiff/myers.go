package textdiff

// The search for a shortest edit script gives up at a depth that keeps the
// work for a whole file near workBudget steps. Past that depth the script is
// still correct, only longer than it might be.
const (
	workBudget = 1 << 26
	minDepth   = 16
	maxDepth   = 4096
)

// markChanges marks the lines of a and b that are outside a longest common
// subsequence, by Myers's linear-space algorithm.
func markChanges(a, b []int32, distinct int, aChanged, bChanged []bool) {
	// A line that only one side has cannot match. Leaving those out makes even
	// a rewritten file a short search.
	s := search{a: sharedLines(a, b, distinct, aChanged), b: sharedLines(b, a, distinct, bChanged)}
	total := len(s.a) + len(s.b)
	s.depth = min(max(workBudget/(total+1), minDepth), maxDepth, total+1)
	s.forward, s.backward = make([]int, 2*s.depth+3), make([]int, 2*s.depth+3)
	s.aChanged, s.bChanged = make([]bool, len(s.a)), make([]bool, len(s.b))
	s.compare(0, len(s.a), 0, len(s.b))
	copyMarksBack(s.aChanged, aChanged)
	copyMarksBack(s.bChanged, bChanged)
}

// sharedLines returns the lines of own that other has too, and marks the rest.
func sharedLines(own, other []int32, distinct int, changed []bool) []int32 {
	present := make([]bool, distinct)
	for _, n := range other {
		present[n] = true
	}
	kept := make([]int32, 0, len(own))
	for i, n := range own {
		changed[i] = !present[n]
		if present[n] {
			kept = append(kept, n)
		}
	}
	return kept
}

// copyMarksBack copies the marks of the shared lines back to their positions among all lines.
func copyMarksBack(marks, changed []bool) {
	for i := range changed {
		if !changed[i] {
			changed[i], marks = marks[0], marks[1:]
		}
	}
}

type search struct {
	a, b               []int32
	aChanged, bChanged []bool
	depth              int
	// How far along a each diagonal has been followed from the start and from
	// the end, or -1.
	forward, backward []int
}

func (s *search) compare(aLo, aHi, bLo, bHi int) {
	for {
		for aLo < aHi && bLo < bHi && s.a[aLo] == s.b[bLo] {
			aLo, bLo = aLo+1, bLo+1
		}
		for aLo < aHi && bLo < bHi && s.a[aHi-1] == s.b[bHi-1] {
			aHi, bHi = aHi-1, bHi-1
		}
		if aLo == aHi || bLo == bHi {
			break
		}
		x, y := s.split(s.a[aLo:aHi], s.b[bLo:bHi])
		x, y = aLo+x, bLo+y
		// Recursing into the smaller part keeps the stack shallow.
		if x-aLo+y-bLo < aHi-x+bHi-y {
			s.compare(aLo, x, bLo, y)
			aLo, bLo = x, y
		} else {
			s.compare(x, aHi, y, bHi)
			aHi, bHi = x, y
		}
	}
	for i := aLo; i < aHi; i++ {
		s.aChanged[i] = true
	}
	for i := bLo; i < bHi; i++ {
		s.bChanged[i] = true
	}
}

// split returns a point halfway along a shortest edit path, or at the depth
// limit the point furthest from either end. a and b are not empty, and differ
// in their first lines and in their last.
func (s *search) split(a, b []int32) (int, int) {
	n, m, mid := len(a), len(b), s.depth+1
	s.forward[mid], s.backward[mid] = 0, 0
	var bestX, bestY, best int
	for d := 1; d <= s.depth; d++ {
		for k := -d; k <= d; k += 2 {
			x := step(s.forward, mid, d, k, n, m)
			for x >= 0 && x < n && x-k < m && a[x] == b[x-k] {
				x++
			}
			s.forward[mid+k] = x
			if x < 0 {
				continue
			}
			other := n - m - k // the same diagonal, as the backward search numbers it
			backwardReached := (n-m)&1 == 1 && -d < other && other < d
			if backwardReached && x+s.backward[mid+other] >= n {
				return x, x - k
			}
			if 2*x-k > best {
				bestX, bestY, best = x, x-k, 2*x-k
			}
		}
		for k := -d; k <= d; k += 2 {
			x := step(s.backward, mid, d, k, n, m)
			for x >= 0 && x < n && x-k < m && a[n-1-x] == b[m-1-x+k] {
				x++
			}
			s.backward[mid+k] = x
			if x < 0 {
				continue
			}
			other := n - m - k
			forwardReached := (n-m)&1 == 0 && -d <= other && other <= d
			if forwardReached && x+s.forward[mid+other] >= n {
				return n - x, m - x + k
			}
			if 2*x-k > best {
				bestX, bestY, best = n-x, m-x+k, 2*x-k
			}
		}
	}
	return bestX, bestY
}

// step gives the furthest x on diagonal k that a dth edit reaches from a
// neighbouring diagonal without leaving the n by m grid, or -1.
func step(reach []int, mid, d, k, n, m int) int {
	x := -1
	if k < d && reach[mid+k+1]-k <= m {
		x = reach[mid+k+1]
	}
	if from := reach[mid+k-1]; k > -d && from >= 0 && from < n {
		x = max(x, from+1)
	}
	return x
}
