package viewlog

import (
	"testing"
	"time"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/versions"
)

func TestAWriterCouldReadWhatTheViewHadSinceItBegan(t *testing.T) {
	l := New(&ledger.History{})
	var began []int64 // just before the view moved on from each version
	for size := range int64(20) {
		time.Sleep(time.Microsecond)
		began = append(began, time.Now().UnixNano()-1)
		l.AddFormer("/f", Former{Base: ledger.Base{Version: versions.Version{Size: size}}})
	}
	for size, since := range began {
		// The log is bounded, and may only ever answer with an older version than the true one.
		oldest := l.Readable("/f", since, since)[0].Size
		if isExact := size < 2 || size >= 14; oldest > int64(size) || isExact && oldest != int64(size) {
			t.Errorf("a writer from the time of version %d could read %d", size, oldest)
		}
	}
	if later := l.Readable("/f", time.Now().UnixNano(), 0); later != nil {
		t.Errorf("a later writer could read %v", later)
	}
}

func TestAnUnknownVersionCountsOnlyIfTheViewCouldHaveHadIt(t *testing.T) {
	l := New(&ledger.History{})
	l.AddFormer("/f", Former{UnknownBefore: 100})
	if before, after := l.Readable("/f", 0, 100), l.Readable("/f", 0, 101); len(before) != 1 || !before[0].Unsure || after != nil {
		t.Errorf("got %v and %v", before, after)
	}
}

func TestTheCacheDropsItsOldestContents(t *testing.T) {
	var c Cache
	for i := range byte(5) {
		c.Add(store.Digest{i}, make([]byte, maxCachedFile))
	}
	_, hasOldest := c.Get(store.Digest{0})
	if _, hasNewest := c.Get(store.Digest{4}); hasOldest || !hasNewest || c.size > maxCache {
		t.Errorf("it has %d bytes; the oldest: %v; the newest: %v", c.size, hasOldest, hasNewest)
	}
}
