package textdiff

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// randomLines draws from few distinct lines, so that many alignments compete.
func randomLines(r *rand.Rand, count, distinct int) []string {
	out := make([]string, count)
	for i := range out {
		out[i] = fmt.Sprintln(r.IntN(distinct))
	}
	return out
}

func join(lines []string) []byte { return []byte(strings.Join(lines, "")) }

func commonLength(a, b []string) int {
	row := make([]int, len(b)+1)
	for i := range a {
		above := slices.Clone(row)
		for j := range b {
			if row[j+1] = max(row[j], above[j+1]); a[i] == b[j] {
				row[j+1] = above[j] + 1
			}
		}
	}
	return row[len(b)]
}

func checkEdits(t *testing.T, oldData, newData []byte) {
	t.Helper()
	old, new := splitLines(oldData), splitLines(newData)
	var got strings.Builder
	done := 0
	for _, e := range diff(old, new) {
		got.WriteString(old.span(done, e.oldStart) + new.span(e.newStart, e.newEnd))
		done = e.oldEnd
	}
	if got.String()+old.span(done, old.count()) != new.text {
		t.Fatalf("the edits do not turn %.200q into %.200q", oldData, newData)
	}
}

func TestDiffIsMinimal(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		distinct := 1 + r.IntN(12)
		a, b := randomLines(r, r.IntN(40), distinct), randomLines(r, r.IntN(40), distinct)
		checkEdits(t, join(a), join(b))
		common := commonLength(a, b)
		if added, removed := Count(join(a), join(b)); added != len(b)-common || removed != len(a)-common {
			t.Fatalf("%q to %q: +%d -%d, want +%d -%d", a, b, added, removed, len(b)-common, len(a)-common)
		}
	}
}

func TestDiffPastTheDepthLimit(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	checkEdits(t, join(randomLines(r, 20000, 50)), join(randomLines(r, 15000, 50)))
	checkEdits(t, join(randomLines(r, 20000, 50)), join(randomLines(r, 60, 50)))

	old := randomLines(r, 100000, 1000)
	new := slices.Clone(old)
	for i := 0; i < len(new); i += 10 {
		new[i] = fmt.Sprintln(r.IntN(1000))
	}
	checkEdits(t, join(old), join(new))
	if added, removed := Count(join(old), join(new)); added > 10100 || removed > 10100 {
		t.Errorf("changing 10000 lines gave +%d -%d", added, removed)
	}
}

func TestIsText(t *testing.T) {
	for data, want := range map[string]bool{
		"": true, "caf\xe9\r\n": true, "a\x00": false,
		strings.Repeat("a", MaxText): true, strings.Repeat("a", MaxText+1): false,
	} {
		if IsText([]byte(data)) != want {
			t.Errorf("IsText(%.10q) of %d bytes is not %v", data, len(data), want)
		}
	}
}

func FuzzDiffAndMerge(f *testing.F) {
	f.Add([]byte("a\nb\nc"), []byte("a\nc\n"), []byte("b\r\na\n"))
	f.Fuzz(func(t *testing.T, base, host, staged []byte) {
		checkEdits(t, base, host)
		Merge(base, host, staged)
		for _, sides := range [][2][]byte{{base, host}, {host, base}, {host, host}} {
			if merged, clean := Merge(base, sides[0], sides[1]); !clean || string(merged) != string(host) {
				t.Fatalf("one edit of %q to %q merged as %q", base, host, merged)
			}
		}
	})
}

func BenchmarkCount(b *testing.B) {
	r := rand.New(rand.NewPCG(3, 3))
	old := randomLines(r, 100000, 1<<30)
	edited, shuffled := slices.Clone(old), slices.Clone(old)
	for i := 0; i < len(edited); i += 10 {
		edited[i] = "edited\n"
	}
	r.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	for name, pair := range map[string][2][]byte{
		"edited":   {join(old), join(edited)},
		"shuffled": {join(old), join(shuffled)},
		"noise8MB": {join(randomLines(r, MaxText/2, 10)), join(randomLines(r, MaxText/2, 10))},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Count(pair[0], pair[1])
			}
		})
	}
}
