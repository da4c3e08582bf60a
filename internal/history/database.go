package history

import (
	"fmt"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Where a database's directory is copied out and not mounted, its parts go as one, and only once nothing writes them.

// databaseOf returns the passthrough database that path is a part of, or "".
func (r *Recorder) databaseOf(path string) string {
	database := DatabaseFor(path)
	if !database.In(r.Stage.Files()) {
		return ""
	}
	for _, part := range []string{string(database), database.Logs()[0]} {
		if r.Policy.Decide(policy.OpWrite, policy.Target{Path: part}).Decision != policy.Allowed {
			return ""
		}
	}
	return string(database)
}

// exportDatabase replaces the host's database or, if the host has used it since fresh, puts the sandbox's beside it.
func (r *Recorder) exportDatabase(path string, fresh int64) error {
	dir, name := tree.Split(path)
	suffixes := append([]string{""}, Database("").Logs()...)
	// All is written before the host's log is touched: it holds rows that its database lacks.
	drafts := map[string]string{}
	defer func() {
		for _, draft := range drafts {
			_ = r.Host.Remove(draft)
		}
	}()
	for _, suffix := range suffixes {
		stat, err := r.Stage.Stat(path + suffix)
		if err == nil && stat.Type == tree.File {
			var node tree.Node
			if node, err = r.Stage.Files().CopyOf(path+suffix, stat); err == nil {
				drafts[suffix], err = r.draftOnHost(dir, node)
			}
		}
		if err != nil {
			delete(drafts, suffix)
			return fmt.Errorf("%s: %w", name+suffix, err)
		}
	}
	if r.hostUses(Database(path), fresh) {
		name = r.beside(path)
	} else {
		// The old log must never meet the new database.
		for _, part := range Database(path).Companions() {
			if err := r.Host.Remove(part); err != nil && !tree.Missing(err) {
				return err
			}
		}
	}
	for _, suffix := range suffixes {
		if draft, written := drafts[suffix]; written {
			if err := r.Host.Rename(draft, name+suffix); err != nil {
				return fmt.Errorf("%s: %w", name+suffix, err)
			}
			delete(drafts, suffix)
		}
	}
	return nil
}

func (r *Recorder) hostUses(database Database, fresh int64) bool {
	for _, part := range append(database.Logs(), string(database)) {
		if stat, err := r.Host.Stat(part); err != nil || stat.Type != tree.Absent && stat.StatusChange >= fresh {
			return true
		}
	}
	return database.OpenIn(r.Host)
}
