package control

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/tree"
)

const exportDir = "exported"

type entry struct {
	OrigPath   string `json:"orig_path"`
	CowPath    string `json:"cow_path"`
	Operation  string `json:"operation"`
	Command    string `json:"command"`
	CommandID  int    `json:"cmd_id"`
	Timestamp  int64  `json:"timestamp"`
	Generation int    `json:"generation"`

	Type    string `json:"type"`
	From    string `json:"from,omitempty"`
	Outside bool   `json:"outside,omitempty"`
	Risk    string `json:"risk,omitempty"`
}

type listing struct {
	Entries []entry  `json:"entries"`
	Deleted []string `json:"deleted"`
	Count   int      `json:"count"`
}

func (s *Server) list(level review.Level) (any, error) {
	// Sealed, so that COMMIT_GEN takes the versions that were listed.
	snapshot, err := s.config.Session.Snapshot(session.Options{Seal: true})
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	entries, deleted := []entry{}, map[string]bool{}
	for _, step := range snapshot.Steps(level) {
		parents := map[string]bool{}
		for _, change := range step.Changes {
			parents[tree.Parent(change.Path)] = true
		}
		for _, change := range step.Changes {
			if change.From != "" {
				deleted[change.From] = true
			}
			if change.Kind == review.Deleted {
				deleted[change.Path] = true
				continue
			}
			delete(deleted, change.Path)
			if change.Kind == review.Added && parents[change.Path] && change.Repository == "" {
				continue // the entries in it show the directory
			}
			exported, err := s.export(snapshot, change, step.Number)
			if err != nil {
				return nil, fmt.Errorf("cannot export %s: %w", change.Path, err)
			}
			entries = append(entries, entry{
				change.Path, exported, change.Kind, step.Label, step.Number, step.Time.Unix(), step.Number,
				typeOf(change), change.From, change.Class == ledger.Outside, change.Risk,
			})
		}
	}
	return listing{entries, append([]string{}, slices.Sorted(maps.Keys(deleted))...), len(entries)}, nil
}

func typeOf(change *review.Change) string {
	if change.Repository != "" {
		return "repository"
	}
	return map[tree.Type]string{tree.File: "file", tree.Symlink: "link", tree.Dir: "directory", tree.FIFO: "fifo"}[change.New.Type]
}

// export copies a version to a plain file named by its digest. It is never a
// link, which would lead the client wherever the sandbox pointed it.
func (s *Server) export(snapshot *session.Snapshot, change *review.Change, step int) (path string, err error) {
	name := hex.EncodeToString(change.New.Digest[:])
	if !change.New.HasContents() {
		name = fmt.Sprintf("note-%x", sha256.Sum256([]byte(change.Repository)))
	}
	path = s.config.Session.Path(exportDir, name)
	if _, err := os.Lstat(path); err == nil {
		return path, nil
	}
	contents := io.NopCloser(strings.NewReader(change.Repository))
	if change.New.HasContents() {
		if contents, err = snapshot.OpenStaged(change.Path, step); err != nil {
			return "", err
		}
	}
	defer contents.Close()
	return path, writeWhole(path, contents)
}

func writeWhole(path string, contents io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "partial")
	if err != nil {
		return err
	}
	if large, ok := contents.(*os.File); ok {
		err = tree.CopySparse(file, large, nil)
	} else {
		_, err = io.Copy(file, contents)
	}
	if err = errors.Join(err, file.Chmod(0o400), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
