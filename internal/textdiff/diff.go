// Package textdiff compares and merges files line by line, and writes patches
// in git's format.
//
// [Count] gives the size of a change, [WritePatch] writes it as git apply takes
// it, and [Merge] combines two edits of one base. Count and Merge need contents
// that satisfy [IsText]. All three use Myers's algorithm with a bound on its
// work, so a difficult file gets a longer diff and not a long wait.
package textdiff

import "bytes"

// MaxText is the size above which a file is summarised, not compared.
const MaxText = 8 << 20

// IsText reports whether data is small enough to compare and holds no NUL.
func IsText(data []byte) bool {
	return len(data) <= MaxText && bytes.IndexByte(data, 0) < 0
}

// Count gives the numbers of lines that a patch from old to new adds and removes.
func Count(old, new []byte) (added, removed int) {
	if len(old) == 0 || len(new) == 0 {
		return countLines(new), countLines(old)
	}
	for _, e := range diff(splitLines(old), splitLines(new)) {
		added += e.newEnd - e.newStart
		removed += e.oldEnd - e.oldStart
	}
	return added, removed
}

func countLines(data []byte) int {
	n := bytes.Count(data, []byte("\n"))
	if len(data) > 0 && data[len(data)-1] != '\n' {
		n++
	}
	return n
}

// lines is a text cut after each newline.
type lines struct {
	text   string
	starts []int32 // one per line, then the text's length
}

func splitLines(data []byte) lines {
	starts := make([]int32, 1, countLines(data)+1)
	end := 0
	for line := range bytes.Lines(data) {
		end += len(line)
		starts = append(starts, int32(end))
	}
	return lines{string(data), starts}
}

func (l lines) count() int               { return len(l.starts) - 1 }
func (l lines) at(i int) string          { return l.span(i, i+1) }
func (l lines) span(from, to int) string { return l.text[l.starts[from]:l.starts[to]] }

// An edit replaces a range of old lines with a range of new ones. At least one
// unchanged line lies between two edits.
type edit struct{ oldStart, oldEnd, newStart, newEnd int }

// differingRange returns the range of each text that is left without the lines that both start or end with.
func differingRange(old, new lines) (start, oldEnd, newEnd int) {
	oldEnd, newEnd = old.count(), new.count()
	for start < oldEnd && start < newEnd && old.at(start) == new.at(start) {
		start++
	}
	for start < oldEnd && start < newEnd && old.at(oldEnd-1) == new.at(newEnd-1) {
		oldEnd, newEnd = oldEnd-1, newEnd-1
	}
	return start, oldEnd, newEnd
}

func diff(old, new lines) []edit {
	start, oldEnd, newEnd := differingRange(old, new)
	oldChanged, newChanged := make([]bool, old.count()), make([]bool, new.count())
	a, b, distinct := numberLines(old, new, start, oldEnd, newEnd)
	markChanges(a, b, distinct, oldChanged[start:oldEnd], newChanged[start:newEnd])
	slideRuns(old, oldChanged, newChanged)
	slideRuns(new, newChanged, oldChanged)

	var edits []edit
	for i, j := 0, 0; i < len(oldChanged) || j < len(newChanged); i, j = i+1, j+1 {
		e := edit{i, runEnd(oldChanged, i), j, runEnd(newChanged, j)}
		if e.oldEnd > i || e.newEnd > j {
			edits = append(edits, e)
		}
		i, j = e.oldEnd, e.newEnd
	}
	return edits
}

// numberLines gives equal lines equal numbers. The new lines that old lacks all share the highest number.
func numberLines(old, new lines, start, oldEnd, newEnd int) (a, b []int32, distinct int) {
	numbers := map[string]int32{}
	a, b = make([]int32, oldEnd-start), make([]int32, newEnd-start)
	for i := range a {
		n, ok := numbers[old.at(start+i)]
		if !ok {
			n = int32(len(numbers))
			numbers[old.at(start+i)] = n
		}
		a[i] = n
	}
	for i := range b {
		n, ok := numbers[new.at(start+i)]
		if !ok {
			n = int32(len(numbers))
		}
		b[i] = n
	}
	return a, b, len(numbers) + 1
}

func runEnd(changed []bool, i int) int {
	for i < len(changed) && changed[i] {
		i++
	}
	return i
}

// slideRuns chooses a position for each run of changed lines that could sit in several places because lines repeat:
// joined to its neighbours, opposite a change in the other file if possible, else as low as it goes. The same
// edit then comes out the same on both sides of a merge.
func slideRuns(text lines, changed, otherChanged []bool) {
	// opposite[n]: the other file has a change after its nth unchanged line.
	opposite := make([]bool, 1, len(otherChanged)+1)
	for _, c := range otherChanged {
		if c {
			opposite[len(opposite)-1] = true
		} else {
			opposite = append(opposite, false)
		}
	}
	r := run{text: text, changed: changed}
	for ; r.start < len(changed); r.start, r.kept = r.end+1, r.kept+1 {
		if r.end = runEnd(changed, r.start); r.end == r.start {
			continue
		}
		best := -1
		for size := 0; size != r.end-r.start; {
			size, best = r.end-r.start, -1
			for r.up() {
			}
			for moved := true; moved; moved = r.down() {
				if opposite[r.kept] {
					best = r.end
				}
			}
		}
		for best >= 0 && r.end > best && r.up() {
		}
	}
}

// A run is the changed lines from start to end. kept counts the unchanged lines before it.
type run struct {
	text             lines
	changed          []bool
	start, end, kept int
}

func (r *run) up() bool {
	if r.start == 0 || r.text.at(r.start-1) != r.text.at(r.end-1) {
		return false
	}
	r.start, r.end, r.kept = r.start-1, r.end-1, r.kept-1
	r.changed[r.start], r.changed[r.end] = true, false
	for r.start > 0 && r.changed[r.start-1] {
		r.start--
	}
	return true
}

func (r *run) down() bool {
	if r.end == len(r.changed) || r.text.at(r.start) != r.text.at(r.end) {
		return false
	}
	r.changed[r.start], r.changed[r.end] = false, true
	r.start, r.end, r.kept = r.start+1, runEnd(r.changed, r.end), r.kept+1
	return true
}
