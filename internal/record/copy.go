package record

import (
	"fmt"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/workspace"
)

// copyReader reads a copy. Its manifest lists every file that the sandbox was given, so little has to be worked out.
type copyReader struct{ c *workspace.Copy }

func (copyReader) widenScope(*workspace.Scope) {}

func (copyReader) copiedUpFrom(*observer, *scanEntry, tree.Stat, Write) (ledger.Base, bool, error) {
	return ledger.Base{}, false, nil
}

func (copyReader) hostChangeTime(*observer, *scanEntry, tree.Stat, Write) int64 { return 0 }

// findDeletions passes over a stale entry, which may be missing through no act of the sandbox's.
func (copyReader) findDeletions(scan *scanner, deleted map[string]bool) error {
	scan.addUnseen(deleted, func(entry *manifest.Entry) bool { return !entry.Stale })
	return nil
}

func (r copyReader) isPlainHostCopy(path string, entry *manifest.Entry) bool {
	return entry.FromHost() && !entry.Racy && !entry.ReadEarly && r.c.Ledger.Tracks[path] == nil
}

func (r copyReader) contentsForHost(o *observer, s *scanEntry) []byte {
	return r.c.Paths().ForHost(o.staged, s.path, s.stat)
}

// hostMayHaveChanged is asked of a path that the copy did not have, so whatever the host has there is news to the sandbox.
func (copyReader) hostMayHaveChanged(_ *observer, s *scanEntry, onHost tree.Stat, _ Write) bool {
	return onHost.Type != tree.Absent && (onHost.Type != tree.Dir || s.stat.Type != tree.Dir)
}

// afterChange warns if the sandbox has copied or moved a host link, and so has a link where it meant to have the data.
func (r copyReader) afterChange(s *scanEntry) {
	if s.stat.Type != tree.Symlink {
		return
	}
	if target, _ := r.c.Stage.Files().Readlink(s.path); r.c.HasHostLink(target) {
		r.c.Notify(fmt.Sprintf("warning: %s is only a link to %s, which the sandbox's copy does not hold; keep the original, or use `cp -L`", s.path, target))
	}
}
