package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/text"
)

type done struct {
	OK        bool     `json:"ok"`
	Committed *int     `json:"committed,omitempty"`
	Notices   []string `json:"notices,omitempty"`
}

func (s *Server) answer(request string) (any, error) {
	s.answering.Lock()
	defer s.answering.Unlock()
	verb, argument, _ := strings.Cut(request, " ")
	argument = strings.TrimSpace(argument)
	if argument != "" && (verb == "DISCARD" || verb == "RELOAD") {
		return nil, fmt.Errorf("%s takes no argument", verb)
	}
	switch verb {
	case "BEGIN_COMMAND":
		if argument == "" {
			return nil, errors.New("BEGIN_COMMAND needs a label")
		}
		return done{OK: true}, app.BeginStep(s.config.Session, argument)
	case "LIST_COW":
		level, err := review.ParseLevel(cmp.Or(argument, string(review.Medium)))
		if err != nil {
			return nil, err
		}
		return s.list(level)
	case "COMMIT":
		return s.commitPaths(argument)
	case "COMMIT_GEN":
		step, err := strconv.ParseUint(argument, 10, 30)
		if err != nil {
			return nil, errors.New("COMMIT_GEN needs a step's number")
		}
		return s.commit(review.Selection{All: true, UpTo: int(step)})
	case "DISCARD":
		_, err := app.Discard(s.config.Session, nil)
		return done{OK: true}, err
	case "RELOAD":
		notices, err := s.config.App.Reload(s.config.Session, policy.Flags{})
		return done{OK: true, Notices: notices}, err
	}
	return nil, hint.Wrap(fmt.Errorf("unknown request %q", text.Shorten(verb, 40)), "use BEGIN_COMMAND, LIST_COW, COMMIT, COMMIT_GEN, DISCARD or RELOAD")
}

func (s *Server) commitPaths(argument string) (any, error) {
	var paths []string
	if err := json.Unmarshal([]byte(argument), &paths); err != nil || paths == nil {
		return nil, errors.New(`COMMIT needs a JSON list of paths, such as ["/home/me/app/main.go"]`)
	}
	if len(paths) == 0 {
		return done{OK: true, Committed: new(0)}, nil // to a Selection, no path means every path
	}
	if i := slices.IndexFunc(paths, func(path string) bool { return !filepath.IsAbs(path) }); i >= 0 {
		return nil, fmt.Errorf("%q is not an absolute path", paths[i])
	}
	paths, err := s.config.App.ResolvePaths(s.config.Session, paths)
	if err != nil {
		return nil, err
	}
	return s.commit(review.Selection{Paths: paths, UpTo: review.Latest})
}

func (s *Server) commit(selection review.Selection) (any, error) {
	// A client that hangs up does not stop its commit.
	result, err := app.Commit(context.Background(), s.config.Session, app.CommitOptions{Request: commit.Request{Selection: selection}})
	if blocker := result.Blocker; blocker != nil {
		if findings := slices.Concat(blocker.Risky, blocker.Conflicts); len(findings) > 0 {
			err = fmt.Errorf("%s: %s: %w", findings[0].Path, findings[0].Reason, err)
		}
		return nil, hint.Wrap(err, "decide with `escrow review -s %s`", s.config.Session.Name)
	}
	return done{OK: true, Committed: new(len(result.Changes))}, err
}
