package audit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	blockSize    = 256 << 10 // more than the longest line, and small enough to stay in cache
	followPeriod = 100 * time.Millisecond
)

// Filter selects events. Its zero value selects all of them.
type Filter struct {
	Kinds []Kind
	// Denied and Masked select the events with that verdict. Together they select both.
	Denied, Masked bool
	Step           *int
	// Text is looked for, as it is, in the process, operation, target and rule.
	Text   string
	Alerts bool

	steps stepIndex
}

// withSteps returns the filter with the log's step numbers loaded, which scan needs.
func (f Filter) withSteps(path string) (_ Filter, err error) {
	f.steps, err = readSteps(path)
	return f, err
}

// mayMatch checks a raw line's step and kinds, for which there are no needles. It may let through a line that does not match.
func (f Filter) mayMatch(line []byte) bool {
	if f.Step != nil && !f.steps.mayBeInStep(*f.Step, line) {
		return false
	}
	if len(f.Kinds) < 2 {
		return true
	}
	_, rest, _ := bytes.Cut(line, []byte(`kind":"`))
	kind, _, _ := bytes.Cut(rest, []byte{'"'})
	return slices.Contains(f.Kinds, Kind(kind))
}

// Matches reports whether the filter selects the event.
func (f Filter) Matches(event Event) bool {
	switch {
	case event.Kind == Gap:
		return true
	case len(f.Kinds) > 0 && !slices.Contains(f.Kinds, event.Kind),
		!f.selectsVerdict(event.Verdict),
		f.Alerts && !event.Alert,
		f.Step != nil && event.Step != *f.Step:
		return false
	}
	contains := func(field string) bool { return strings.Contains(field, f.Text) }
	return contains(event.Target) || contains(event.Process) || contains(event.Op) || contains(event.Rule)
}

func (f Filter) selectsVerdict(verdict string) bool {
	return !f.Denied && !f.Masked || f.Denied && verdict == Denied || f.Masked && verdict == Masked
}

// needles returns byte strings that the line of every selected event contains. The one likely to be rarest comes first.
func (f Filter) needles() (needles [][]byte) {
	if f.Text != "" {
		needles = append(needles, appendEscaped(nil, f.Text))
	}
	if f.Denied && !f.Masked {
		needles = append(needles, []byte(Denied+`","rule"`))
	}
	if f.Masked && !f.Denied {
		needles = append(needles, []byte(Masked+`","rule"`))
	}
	if f.Alerts {
		needles = append(needles, []byte(`lert":true`))
	}
	if len(f.Kinds) == 1 {
		needles = append(needles, []byte(`kind":"`+f.Kinds[0]+`"`))
	}
	return needles
}

// End returns the offset at which the next events will be written.
func End(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Read visits the selected events from the byte offset on, and returns the
// offset to go on from. It passes over a line that a crash cut short. A log
// that does not exist yet is empty.
func Read(path string, offset int64, filter Filter, visit func(Event) error) (next int64, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return offset, err
	}
	defer file.Close()
	if filter, err = filter.withSteps(path); err != nil {
		return offset, err
	}
	// Decoding takes about as long as a visit, so the next block is decoded meanwhile.
	batches := make(chan []Event, 1)
	spare := make(chan []Event, 3) // visited batches, for reuse
	stop := make(chan struct{})
	var readErr error
	go func() {
		defer close(batches)
		needles := filter.needles()
		next, readErr = eachBlock(file, offset, func(lines []byte) bool {
			var batch []Event
			select {
			case <-stop:
				return false
			case batch = <-spare:
			default:
			}
			_ = scan(lines, needles, filter, func(event Event) error { // only a visit can fail
				batch = append(batch, event)
				return nil
			})
			if len(batch) > 0 {
				batches <- batch
			}
			return true
		})
	}()
	for batch := range batches {
		for i := 0; i < len(batch) && err == nil; i++ {
			if err = visit(batch[i]); err != nil {
				close(stop)
			}
		}
		spare <- batch[:0]
	}
	if err != nil {
		return offset, err
	}
	return next, readErr
}

// eachBlock passes on whole lines until there are no more or use returns false.
func eachBlock(file *os.File, offset int64, use func(lines []byte) bool) (next int64, err error) {
	block := make([]byte, blockSize)
	for {
		size, err := file.ReadAt(block, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return offset, err
		}
		whole := bytes.LastIndexByte(block[:size], '\n') + 1
		if !use(block[:whole]) || size < len(block) {
			return offset + int64(whole), nil
		}
		if whole == 0 {
			whole = size // no event is this long
		}
		offset += int64(whole)
	}
}

// scan searches the bytes and decodes only the lines that might be selected.
func scan(lines []byte, needles [][]byte, filter Filter, visit func(Event) error) error {
	hasGap := bytes.IndexByte(lines, gapMark) >= 0
	if hasGap {
		needles = nil
	}
	for len(lines) > 0 {
		if len(needles) > 0 {
			found := bytes.Index(lines, needles[0])
			if found < 0 {
				return nil
			}
			lines = lines[bytes.LastIndexByte(lines[:found], '\n')+1:]
		}
		var line []byte
		line, lines, _ = bytes.Cut(lines, []byte{'\n'})
		lacksNeedle := slices.ContainsFunc(needles, func(needle []byte) bool { return !bytes.Contains(line, needle) })
		if lacksNeedle || !hasGap && !filter.mayMatch(line) {
			continue
		}
		event, ok := decode(line)
		event = filter.steps.fillStep(event)
		if ok && filter.Matches(event) {
			if err := visit(event); err != nil {
				return err
			}
		}
	}
	return nil
}

// Follow visits the selected events, and then new ones as they are written,
// until ctx ends. It calls caughtUp each time it has read all there is.
func Follow(ctx context.Context, path string, filter Filter, visit func(Event) error, caughtUp func() error) error {
	var offset int64
	var seen fs.FileInfo
	for {
		// A session that was pruned and started again has a new log.
		info, err := os.Stat(path)
		sameLog := err == nil && seen != nil && os.SameFile(seen, info)
		if !sameLog || info.Size() < offset {
			offset = 0
		}
		seen = info
		if seen != nil && seen.Size() > offset {
			if offset, err = Read(path, offset, filter, visit); err != nil {
				return err
			}
		}
		if err := caughtUp(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPeriod):
		}
	}
}
