package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

const (
	watchPeriod = 300 * time.Millisecond
	longestWait = 25 * time.Second
	// scanBudget bounds the reading of a log in one request, so that a huge one delays nothing else.
	scanBudget = 200 * time.Millisecond
)

type overviewJSON struct {
	Version  string        `json:"version"`
	Dir      string        `json:"dir"`
	Sessions []sessionJSON `json:"sessions"`
	Runs     []runJSON     `json:"runs"`
}

type sessionJSON struct {
	Name    string    `json:"name"`
	Root    string    `json:"root"`
	Created time.Time `json:"created"`
	Live    bool      `json:"live"`
	Direct  bool      `json:"direct"`
	Command string    `json:"command"`
	Pending int       `json:"pending"`
	Error   string    `json:"error"`
	// These differ when the history or the policy does.
	History string `json:"history"`
	Policy  string `json:"policy"`

	tallyJSON
	LastAlert eventJSON `json:"last_alert"`
}

// watcher keeps what is costly to learn about each session.
type watcher struct {
	mu    sync.Mutex // guards the rows
	known atomic.Pointer[map[string]*watched]
}

func (w *watcher) find(name string) *watched {
	if known := w.known.Load(); known != nil {
		return (*known)[name]
	}
	return nil
}

type watched struct {
	row sessionJSON
	log *search
}

// overview answers once there is something other than the version that the
// page has. A page that waits in a request, not on a timer, hears of an alert
// at once in a background tab too.
func (s *Server) overview(r *request) (any, error) {
	after := r.query.Get("after")
	if after != "" {
		time.Sleep(watchPeriod) // or a busy session would keep the page asking without a pause
	}
	for deadline := time.Now().Add(longestWait); ; time.Sleep(watchPeriod) {
		sessions, err := s.sessions()
		if err != nil {
			return nil, err
		}
		overview, sum := overviewJSON{Dir: s.display(s.Dir), Sessions: sessions, Runs: s.runs.list()}, fnv.New64a()
		if err := json.NewEncoder(sum).Encode(overview); err != nil {
			return nil, err
		}
		overview.Version = fmt.Sprint(sum.Sum64())
		if overview.Version != after || time.Now().After(deadline) {
			return overview, nil
		}
	}
}

func (s *Server) sessions() ([]sessionJSON, error) {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	sessions, err := s.Sessions.List()
	rows, known := []sessionJSON{}, map[string]*watched{}
	for _, each := range sessions {
		w := s.watcher.find(each.Name)
		if w == nil || !w.row.Created.Equal(each.Created) {
			w = &watched{log: &search{found: audit.NewSearch(each.AuditPath(), audit.Filter{}, nil)}}
		}
		if live, history := each.Live(), app.HistoryStamp(each); w.row.Name == "" || w.row.Error != "" || live != w.row.Live || history != w.row.History {
			w.row = sessionJSON{Name: each.Name, Root: s.display(each.Root), Created: each.Created, Live: live, History: history}
			w.row.note(w.row.describe(each))
		}
		w.row.Policy = app.PolicyStamp(each)
		w.row.note(w.log.advance(scanBudget/time.Duration(len(sessions)), func(found *audit.Search, tally tallyJSON) error {
			w.row.tallyJSON, w.row.LastAlert = tally, escapeEvent(found.LastAlert)
			return nil
		}))
		rows, known[each.Name] = append(rows, w.row), w
	}
	s.watcher.known.Store(&known)
	return rows, err
}

func (row *sessionJSON) note(err error) {
	if err != nil && !errors.Is(err, session.ErrEmpty) {
		row.Error = text.Escape(err.Error())
	}
}

func (row *sessionJSON) describe(s *session.Session) error {
	overview, err := app.Describe(s)
	row.Pending, row.Direct, row.Command = overview.Pending, overview.Direct, text.Escape(overview.Command)
	return err
}

// enforcement gives a session's isolation, and how far each capability is enforced.
func (s *Server) enforcement(r *request) (any, error) {
	type capabilityJSON struct {
		Name      string   `json:"name"`
		Status    string   `json:"status"`
		Mechanism string   `json:"mechanism"`
		Gaps      []string `json:"gaps"`
	}
	found, err := s.session(r.query.Get("session"))
	if err != nil {
		return nil, err
	}
	report, err := s.App.SessionReport(found)
	rows := []capabilityJSON{}
	for _, name := range report.Names() {
		capability := report.Capabilities[name]
		row := capabilityJSON{name, string(capability.Status), capability.Mechanism, []string{}}
		for _, shortfall := range capability.Shortfalls {
			if shortfall.Fix != "" {
				shortfall.Reason += ". Fix: " + shortfall.Fix
			}
			row.Gaps = append(row.Gaps, text.Escape(shortfall.Reason))
		}
		rows = append(rows, row)
	}
	return map[string]any{"isolation": report.Isolation, "walls": rows}, err
}
