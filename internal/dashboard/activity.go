package dashboard

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/text"
)

const longestPage = 2000

// searchKey is a request's filter, as the page spelled it.
type searchKey struct{ session, kinds, verdict, step, text string }

func searchKeyOf(r *request) searchKey {
	return searchKey{r.query.Get("session"), r.query.Get("kinds"), r.query.Get("verdict"), r.query.Get("step"), r.query.Get("text")}
}

// parse returns a filter, and what the events that it selects must pass too.
func (k searchKey) parse() (filter audit.Filter, also func(audit.Event) bool, err error) {
	filter = audit.Filter{Text: k.text, Denied: k.verdict == audit.Denied, Masked: k.verdict == audit.Masked, Alerts: k.verdict == "alert"}
	for word := range strings.FieldsSeq(k.kinds) {
		kind, err := audit.ParseKind(word)
		if err != nil {
			return filter, nil, err
		}
		filter.Kinds = append(filter.Kinds, kind)
	}
	if k.step != "" {
		step, err := strconv.Atoi(k.step)
		if err != nil || step < 0 {
			return filter, nil, fmt.Errorf("%q is not a step number", k.step)
		}
		filter.Step = &step
	}
	if !slices.Contains([]string{"", "alert", audit.Allowed, audit.Staged, audit.Masked, audit.Denied}, k.verdict) {
		return filter, nil, fmt.Errorf("unknown verdict %q", k.verdict)
	}
	return filter, func(event audit.Event) bool {
		return k.verdict == "" || k.verdict == event.Verdict || filter.Alerts || event.Kind == audit.Gap
	}, nil
}

type search struct {
	mu    sync.Mutex
	found *audit.Search
}

type tallyJSON struct {
	Scanned  float64        `json:"scanned"` // the share of the log
	Total    int            `json:"total"`
	Denied   int            `json:"denied"`
	Masked   int            `json:"masked"`
	Alerts   int            `json:"alerts"`
	Dropped  int            `json:"dropped"`
	Numbered int64          `json:"numbered"`
	Timeline audit.Timeline `json:"timeline"`
}

// advance reads on in the log, and calls use with what has been found.
func (s *search) advance(budget time.Duration, use func(*audit.Search, tallyJSON) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	share, err := s.found.Advance(budget)
	if err != nil {
		return err
	}
	return use(s.found, tallyJSON{share, s.found.Total, s.found.Denied, s.found.Masked, s.found.Alerts, s.found.Dropped, s.found.Numbered, s.found.Timeline.Clone()})
}

// search goes on from where an earlier request with the same filter stopped.
func (s *Server) search(key searchKey, path string) (*search, error) {
	if watched := s.watcher.find(key.session); watched != nil && key == (searchKey{session: key.session}) {
		return watched.log, nil
	}
	if known, found := s.searches.get(key); found {
		return known, nil
	}
	filter, also, err := key.parse()
	if err != nil {
		return nil, err
	}
	fresh := &search{found: audit.NewSearch(path, filter, also)}
	s.searches.put(key, fresh, key)
	return fresh, nil
}

type eventJSON struct {
	audit.Event
	Number int `json:"number"`
	// Short is the target as the review names it, if it is a file.
	Short string `json:"short,omitempty"`
	app.Advice
}

func escapeEvent(event audit.Event) eventJSON {
	for _, field := range []*string{&event.Process, &event.Op, &event.Target, &event.Rule} {
		*field = text.Escape(*field)
	}
	return eventJSON{Event: event}
}

// events gives the last `count` events before the number `end`, or before the end of the log.
func (s *Server) events(r *request) (any, error) {
	key := searchKeyOf(r)
	found, err := s.session(key.session)
	if err != nil {
		return nil, err
	}
	matches, err := s.search(key, found.AuditPath())
	if err != nil {
		return nil, err
	}
	answer := struct {
		tallyJSON
		Events []eventJSON `json:"events"`
	}{Events: []eventJSON{}}
	adviser := s.App.Adviser(found)
	err = matches.advance(scanBudget, func(log *audit.Search, tally tallyJSON) error {
		answer.tallyJSON = tally
		end := min(r.number("end", log.Total), log.Total)
		first := max(end-min(r.number("count", longestPage), longestPage), 0)
		events, err := log.Between(first, end)
		for i, event := range events {
			row := escapeEvent(event)
			row.Number = first + i
			if event.Kind == audit.File {
				row.Short = s.display(strings.TrimPrefix(event.Target, found.Root+"/"))
			}
			row.Advice = adviser.ForEvent(event)
			row.Grant, row.Wider = text.Escape(row.Grant), text.Escape(row.Wider) // they can have a request's path
			answer.Events = append(answer.Events, row)
		}
		return err
	})
	return answer, err
}

// export writes every selected event as `escrow log` does.
func (s *Server) export(r *request) (response, error) {
	key := searchKeyOf(r)
	found, err := s.session(key.session)
	if err != nil {
		return response{}, err
	}
	filter, also, err := key.parse()
	contentType, header, format := "application/jsonl", "", audit.AppendJSON
	if r.query.Get("format") == "csv" {
		contentType, header, format = "text/csv; charset=utf-8", audit.CSVHeader, audit.AppendCSV
	}
	return response{contentType, func(w io.Writer) error {
		line := []byte(header)
		if _, err := w.Write(line); err != nil {
			return err
		}
		_, err := audit.Read(found.AuditPath(), 0, filter, func(event audit.Event) (err error) {
			if also(event) {
				line = format(line[:0], event)
				_, err = w.Write(line)
			}
			return err
		})
		return err
	}}, err
}

// allow lets a live session reach a destination, or make a request, that it was refused.
func (s *Server) allow(in struct{ Session, Target string }) (any, error) {
	found, err := s.session(in.Session)
	if err != nil {
		return nil, err
	}
	flag, err := s.App.AllowDestination(found, in.Target)
	if err != nil {
		return nil, err
	}
	return outcome("%s is allowed for as long as the session is live; later runs need `%s`", in.Target, flag), nil
}
