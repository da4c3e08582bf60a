package record

import (
	"slices"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/workspace"
)

// overlayReader reads an upper layer. That does not say which version of the host's
// a file was copied up from, nor which of the host's files an opaque directory hides. Both are worked out from times.
type overlayReader struct{ w *workspace.Workspace }

func (overlayReader) isPlainHostCopy(string, *manifest.Entry) bool { return false }
func (overlayReader) contentsForHost(*observer, *scanEntry) []byte { return nil }
func (overlayReader) afterChange(*scanEntry)                       {}

// widenScope adds all that is in a directory which has come to hide the host's.
// From its first recording on, only the manifest knows what the sandbox can delete there.
func (r overlayReader) widenScope(scope *workspace.Scope) {
	for _, path := range scope.Named() {
		if !r.wasHiding(path) && stage.Opaque(r.w.Stage.Files(), path) {
			scope.Add(path, true)
		}
	}
}

func (r overlayReader) wasHiding(path string) bool {
	entry := r.w.Manifest.Get(path)
	return entry != nil && entry.Hides
}

func (r overlayReader) findDeletions(scan *scanner, deleted map[string]bool) error {
	scan.addUnseen(deleted, func(*manifest.Entry) bool { return true })
	done := "" // nothing more is hidden below it
	for _, s := range scan.found {
		s.entry.Hides = s.stat.Type != tree.Dir || stage.Opaque(r.w.Stage.Files(), s.path)
		if done != "" && tree.Within(s.path, done) {
			continue
		}
		switch onHost, err := r.w.Host.Stat(s.path); {
		case onHost.Type == tree.Dir && s.entry.Hides && !r.wasHiding(s.path):
			done, s.newlyHides = s.path, true
			if err := r.addHidden(scan, s.path, lastSeenOnHost(scan.recording, r.w.Stage.Files(), s.path), deleted); err != nil {
				return err
			}
		case err == nil && onHost.Type != tree.Dir:
			done = s.path
		}
	}
	return nil
}

// addHidden adds to deleted what the host has below dir and the stage has not.
// What the host has put there since fresh is left out, unless the sandbox was seen to remove it.
func (r overlayReader) addHidden(scan *scanner, dir string, fresh int64, deleted map[string]bool) error {
	w := r.w
	names, err := w.Host.Names(dir)
	if err != nil && !tree.Missing(err) {
		return err
	}
	for _, name := range names {
		path := tree.Join(dir, name)
		if r.wasHiding(path) || w.Ledger.Tracks[path].PendingAs(tree.Absent) {
			continue // the sandbox did not see what the host has there
		}
		onHost, err := w.Host.Stat(path)
		if err != nil {
			return err
		}
		if onHost.StatusChange >= fresh {
			// A file that the host moved here is as old as one that it edited here, so only the traps tell those apart.
			if write := scan.Write(path, false); write.Untouched || write.Found == nil && w.Host.Born(path) >= fresh {
				continue
			}
		}
		staged, err := w.Stage.Stat(path)
		if err != nil {
			return err
		}
		if staged.Type == tree.Absent {
			deleted[path] = true
		}
		if onHost.Type == tree.Dir {
			if err := r.addHidden(scan, path, fresh, deleted); err != nil {
				return err
			}
		}
	}
	return nil
}

// recheckHiddenFiles has the next recording look again at what some directories hide, if
// a file was removed during this one. Neither the stage nor the manifest has that file now.
func recheckHiddenFiles(entries []*scanEntry) {
	if !slices.ContainsFunc(entries, func(s *scanEntry) bool { return s.vanished }) {
		return
	}
	for _, s := range entries {
		if s.newlyHides && s.stat.Type == tree.Dir {
			s.entry.Hides, s.entry.Racy = false, true
		}
	}
}

// copiedUpFrom is needed because an overlay copies a file up when it is opened for writing, and a
// directory when anything below it is. If the host then changes its own, the copy must not pass for a change.
func (overlayReader) copiedUpFrom(o *observer, s *scanEntry, onHost tree.Stat, write Write) (_ ledger.Base, ok bool, err error) {
	seen, found := versions.Outline(s.stat), write.Found
	hostMovedOn := found != nil && found.Stamp != onHost.Stamp
	switch {
	case hostMovedOn && found.Digest.IsZero(): // it was too large to read, so its size and time have to do
		if seen != found.Version || write.Renamed && seen.HasContents() {
			return ledger.Base{}, false, nil
		}
		seen, err = versions.Read(o.staged, s.path, s.stat)
		return ledger.Base{Version: seen, Stamp: found.Stamp}, true, err
	case hostMovedOn:
		return *found, true, nil
	case seen.Type != tree.Dir || write.Renamed || seen == versions.Outline(onHost) || !stage.CopiedUp(o.staged, s.path):
		return ledger.Base{}, false, nil
	case onHost.Type != tree.Dir:
		return ledger.Base{Version: seen}, true, nil // the stage has it only for what is in it
	}
	return ledger.Base{Version: seen, Stamp: onHost.Stamp}, write.KeptMode, nil
}

func (r overlayReader) hostChangeTime(o *observer, s *scanEntry, onHost tree.Stat, write Write) int64 {
	changed := r.contentsTime(s.path, onHost)
	if write.Found != nil && write.Found.Stamp != onHost.Stamp {
		changed = write.Found.Stamp.StatusChange
	}
	if changed < o.Mounted || s.stat.Type == tree.Dir || versions.IsGitIndex(s.path) {
		return 0
	}
	return changed
}

// contentsTime is the latest time at which the host can have given a path its present contents.
func (r overlayReader) contentsTime(path string, onHost tree.Stat) int64 {
	edit := r.w.Views.HostEdit(path)
	switch {
	case onHost.Type == tree.Absent:
		return edit.Removed
	case edit.Attributes <= onHost.StatusChange:
		return onHost.StatusChange
	}
	// The last change was seen to be one of mode, owner or times. The view takes a change later than the host makes it.
	return min(onHost.StatusChange, max(onHost.Modified, edit.Contents-1))
}

func (r overlayReader) hostMayHaveChanged(o *observer, s *scanEntry, onHost tree.Stat, write Write) bool {
	if onHost.Type == tree.Absent {
		if s.stat.Type != tree.Dir && r.w.Views.HostEdit(s.path).Removed > write.Fresh {
			return true
		}
		// The stage has a copy of a host file where the host has none, so the host has removed it.
		return s.stat.Type == tree.File && !write.Renamed && o.nearestDir.Modified >= write.Fresh && stage.CopiedUp(o.staged, s.path)
	}
	if onHost.Type == tree.Dir && s.stat.Type == tree.Dir {
		return r.movedIntoPlace(o.host, s.path, write.Fresh)
	}
	fresh := lastSeenOnHost(o.recording, o.staged, s.path)
	if onHost.Type == tree.Dir {
		return o.host.Born(s.path) >= fresh
	}
	if r.contentsTime(s.path, onHost) >= fresh {
		return true
	}
	// Moving a directory into place changes nothing about the files in it.
	root := r.w.Policy.Root
	for dir := tree.Parent(s.path); tree.Within(dir, root) && dir != root; dir = tree.Parent(dir) {
		if r.movedIntoPlace(o.host, dir, fresh) {
			return true
		}
	}
	return false
}

// movedIntoPlace reports whether the host may have given a directory its name since fresh.
// That sets its status change time, as a chmod does, but also its parent's modification time.
func (r overlayReader) movedIntoPlace(host tree.Reader, dir string, fresh int64) bool {
	stat, _ := host.Stat(dir)
	if stat.Type != tree.Dir || stat.StatusChange < fresh {
		return false
	}
	edit := r.w.Views.HostEdit(dir)
	if edit.Contents > fresh {
		return host.Born(dir) < fresh // in a new directory each file has a time of its own
	}
	parent, _ := host.Stat(tree.Parent(dir))
	return stat.StatusChange > stat.Modified && parent.Modified >= fresh && edit.Attributes <= stat.StatusChange
}

// lastSeenOnHost is when the sandbox last had the host's version of a path. An entry that is older than the sandbox
// and was never recorded is an earlier policy's scratch, and so is what lies below it: that has hidden the host's since it was made.
func lastSeenOnHost(r *recording, staged *tree.Tree, path string) int64 {
	entry, born, write := path, staged.Born(path), r.Write(path, false)
	for born == 0 && entry != "/" {
		entry = tree.Parent(entry)
		if stat, _ := staged.Stat(entry); stat.Type == tree.Dir && !stage.Opaque(staged, entry) {
			break
		}
		born = staged.Born(entry)
	}
	if born == 0 || born >= r.Mounted || write.Renamed {
		return write.Fresh
	}
	// Whiteouts share their inodes.
	if stat, _ := staged.Stat(entry); !stat.Whiteout && r.knownInodes()[stat.Inode] {
		return write.Fresh
	}
	return born
}
