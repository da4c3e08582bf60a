package passthrough

import (
	"fmt"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sqlite"
	"github.com/escrow/escrow/internal/tree"
)

// DatabaseOf returns the passthrough database that path is a part of, or "".
// Such a path must not go out by Export, but by ExportDatabase once nothing writes to it.
func (e Exporter) DatabaseOf(path string) sqlite.Database {
	database := sqlite.DatabaseFor(path)
	if !database.In(e.Staged) {
		return ""
	}
	for _, part := range []string{string(database), database.Logs()[0]} {
		if e.Policy.Decide(policy.OpWrite, policy.Target{Path: part}).Decision != policy.Allowed {
			return ""
		}
	}
	return database
}

// ExportDatabase replaces the host's database. If the host has used that since a moment, it puts the sandbox's beside it.
func (e Exporter) ExportDatabase(database sqlite.Database, since int64) error {
	path := string(database)
	dir, name := tree.Split(path)
	suffixes := append([]string{""}, sqlite.Database("").Logs()...)
	// Everything is written before the host's log is touched, because the log has rows that its database lacks.
	drafts := map[string]string{}
	defer func() {
		for _, draft := range drafts {
			_ = e.Host.Remove(draft)
		}
	}()
	for _, suffix := range suffixes {
		draft, err := e.draftIfStaged(dir, path+suffix)
		if err != nil {
			return fmt.Errorf("%s: %w", name+suffix, err)
		}
		if draft != "" {
			drafts[suffix] = draft
		}
	}
	if e.hostUses(database, since) {
		name = e.nameBeside(path)
	} else {
		// The old log must never meet the new database.
		for _, part := range database.Companions() {
			if err := e.Host.Remove(part); err != nil && !tree.Missing(err) {
				return err
			}
		}
	}
	for _, suffix := range suffixes {
		if draft, written := drafts[suffix]; written {
			if err := e.Host.Rename(draft, name+suffix); err != nil {
				return fmt.Errorf("%s: %w", name+suffix, err)
			}
			delete(drafts, suffix)
		}
	}
	return nil
}

// draftIfStaged returns "" if the stage has no file at path.
func (e Exporter) draftIfStaged(dir, path string) (draft string, err error) {
	stat, err := e.Staged.Stat(path)
	if err != nil || stat.Type != tree.File {
		return "", err
	}
	node, err := e.Staged.CopyOf(path, stat)
	if err != nil {
		return "", err
	}
	return e.writeDraft(dir, node)
}

func (e Exporter) hostUses(database sqlite.Database, since int64) bool {
	for _, part := range append(database.Logs(), string(database)) {
		if stat, err := e.Host.Stat(part); err != nil || stat.Type != tree.Absent && stat.StatusChange >= since {
			return true
		}
	}
	return database.OpenIn(e.Host)
}
