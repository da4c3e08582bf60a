package audit

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestSearchPagesAGrowingLogAsReadDoes(t *testing.T) {
	path, start := filepath.Join(t.TempDir(), "log"), time.Now()
	filter := Filter{Text: "7"}
	search := NewSearch(path, filter, func(event Event) bool { return event.PID != 1 })
	var log []byte
	// Each round but the last ends within a line, as a log that is being written can.
	for _, round := range []struct{ events, cut int }{{3, 9}, {20, 1}, {9000, 40}, {5, 0}} {
		for range round.events {
			n := len(log)
			log = AppendJSON(log, Event{
				Time: start.Add(time.Duration(n) * time.Millisecond), PID: n % 5, Kind: File, Target: strconv.Itoa(n), Verdict: []string{Allowed, Denied}[n%2],
			})
		}
		if err := os.WriteFile(path, log[:len(log)-round.cut], 0o600); err != nil {
			t.Fatal(err)
		}
		for share := 0.0; share < 1; {
			var err error
			if share, err = search.Advance(0); err != nil {
				t.Fatal(err)
			}
		}
	}
	var want []Event
	if _, err := Read(path, 0, filter, func(event Event) error {
		if event.PID != 1 {
			want = append(want, event)
		}
		return nil
	}); err != nil || search.Total != len(want) || len(search.blocks) < 3 {
		t.Fatalf("found %d events in %d blocks, want %d in several; %v", search.Total, len(search.blocks), len(want), err)
	}
	for from := 0; from < len(want); from += 333 {
		if got, err := search.Between(from, from+700); err != nil || !slices.Equal(got, want[from:min(from+700, len(want))]) {
			t.Errorf("the page from %d is wrong: %v", from, err)
		}
	}
	timeline, counted := search.Timeline, 0
	for i, bucket := range timeline.Spans {
		if counted += bucket.Events; bucket.Events > 0 && (bucket.End != counted || int(want[bucket.End-1].Time.Sub(timeline.Start)/timeline.Width) != i) {
			t.Errorf("span %d is %+v after %d events", i, bucket, counted)
		}
	}
	if counted != len(want) || len(timeline.Spans) > maxBuckets {
		t.Errorf("the timeline has %d events in %d spans", counted, len(timeline.Spans))
	}

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if _, err := search.Advance(0); err != nil || search.Total != 0 {
		t.Errorf("%d events outlived their log; %v", search.Total, err)
	}
}

func TestSearchFindsEventsThatGetTheirStepLater(t *testing.T) {
	path, step := filepath.Join(t.TempDir(), "log"), 4
	log, search := Open(path, "s"), NewSearch(path, Filter{Step: &step}, nil)
	log.Record(Event{Kind: Process, Span: 77})
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
	for want := range 2 {
		if _, err := search.Advance(time.Minute); err != nil || search.Total != want {
			t.Fatalf("found %d events, want %d; %v", search.Total, want, err)
		}
		if err := log.Number(77, step); err != nil {
			t.Fatal(err)
		}
	}
}
