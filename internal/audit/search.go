package audit

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"time"
)

// A Search counts the selected events of a growing log, and finds them again by
// number. It keeps a few bytes per block of the log, and no events.
type Search struct {
	Total, Denied, Alerts, Dropped int
	LastAlert                      Event
	Timeline                       Timeline
	// Numbered differs whenever events that were read before may have been given their step.
	Numbered int64

	path   string
	filter Filter
	also   func(Event) bool
	seen   fs.FileInfo
	offset int64
	blocks []searchedBlock
}

// A searchedBlock is whole lines of the log, of which the first selected one has the number first.
type searchedBlock struct {
	from, to int64
	first    int
}

// NewSearch selects the events that filter does and, unless it is nil, also.
func NewSearch(path string, filter Filter, also func(Event) bool) *Search {
	return &Search{path: path, filter: filter, also: also}
}

// Advance reads on for about as long as budget, and returns the share of the log that has been read.
func (s *Search) Advance(budget time.Duration) (share float64, err error) {
	info, err := os.Stat(s.path)
	pruned := s.seen != nil && (err != nil || !os.SameFile(s.seen, info) || info.Size() < s.offset)
	if numbered := End(stepsPath(s.path)); pruned || numbered != s.Numbered {
		filter, err := s.filter.numbered(s.path)
		if err != nil {
			return 0, err
		} else if pruned || filter.Step != nil {
			*s = *NewSearch(s.path, filter, s.also)
		}
		s.filter, s.Numbered = filter, numbered
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == s.offset {
		return 1, nil
	}
	file, err := os.Open(s.path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	s.seen = info
	block := make([]byte, blockSize)
	for deadline := time.Now().Add(budget); ; {
		size, err := file.ReadAt(block, s.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		whole := bytes.LastIndexByte(block[:size], '\n') + 1
		if whole == 0 && size == len(block) {
			whole = size // no event is this long
		}
		if s.index(block[:whole]); size < len(block) || s.offset >= info.Size() {
			return 1, nil
		} else if time.Now().After(deadline) {
			return float64(s.offset) / float64(info.Size()), nil
		}
	}
}

func (s *Search) index(lines []byte) {
	block := searchedBlock{s.offset, s.offset + int64(len(lines)), s.Total}
	s.offset = block.to
	s.each(lines, s.count)
	switch last := len(s.blocks) - 1; {
	case s.Total == block.first:
	case last >= 0 && block.to-s.blocks[last].from <= blockSize:
		s.blocks[last].to = block.to
	default:
		s.blocks = append(s.blocks, block)
	}
}

func (s *Search) each(lines []byte, visit func(Event)) {
	_ = scan(lines, s.filter.needles(), s.filter, func(event Event) error { // only a visit can fail
		if s.also == nil || s.also(event) {
			visit(event)
		}
		return nil
	})
}

func (s *Search) count(event Event) {
	span := s.Timeline.spanAt(event.Time)
	s.Total++
	span.Events, span.End = span.Events+1, s.Total
	s.Dropped += event.Dropped
	if event.Verdict == Denied {
		s.Denied++
		span.Denied++
	}
	if event.Alert {
		s.Alerts, s.LastAlert = s.Alerts+1, event
		span.Alerts++
	}
}

// Between returns the selected events whose numbers, counted from 0, are at least from and less than to.
func (s *Search) Between(from, to int) (events []Event, err error) {
	if from, to = max(from, 0), min(to, s.Total); from >= to {
		return nil, nil
	}
	file, err := os.Open(s.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffer := make([]byte, blockSize)
	for _, block := range s.blocks[sort.Search(len(s.blocks), func(i int) bool { return s.blocks[i].first > from })-1:] {
		number, lines := block.first, buffer[:block.to-block.from]
		if number >= to {
			break
		} else if _, err := file.ReadAt(lines, block.from); err != nil {
			return nil, err
		}
		s.each(lines, func(event Event) {
			if from <= number && number < to {
				events = append(events, event)
			}
			number++
		})
	}
	return events, nil
}

// maxSpans is the most that a Timeline has. It is even.
const maxSpans = 120

// A Timeline counts events in spans of equal width, which doubles as time goes on.
type Timeline struct {
	Start time.Time     `json:"start"`
	Width time.Duration `json:"width_ns"`
	Spans []Span        `json:"spans"`
}

// Span is one bar of a Timeline.
type Span struct {
	Events int `json:"events"`
	Denied int `json:"denied"`
	Alerts int `json:"alerts"`
	End    int `json:"end"` // the number after that of its last event
}

// Clone returns a Timeline that later events leave alone.
func (t Timeline) Clone() Timeline {
	t.Spans = slices.Clone(t.Spans)
	return t
}

func (t *Timeline) spanAt(when time.Time) *Span {
	if t.Spans == nil {
		t.Start, t.Width = when, time.Second/64
	}
	// Writers flush in turns, and clocks are set back, so an event can be older than the first.
	age := max(when.Sub(t.Start), 0)
	for age/t.Width >= maxSpans {
		wider := make([]Span, (len(t.Spans)+1)/2, maxSpans)
		for i, span := range t.Spans {
			w := &wider[i/2]
			*w = Span{w.Events + span.Events, w.Denied + span.Denied, w.Alerts + span.Alerts, max(w.End, span.End)}
		}
		t.Spans, t.Width = wider, 2*t.Width
	}
	for len(t.Spans) <= int(age/t.Width) {
		t.Spans = append(t.Spans, Span{})
	}
	return &t.Spans[age/t.Width]
}
