package record

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/passthrough"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// A login that the agent itself has saved goes to the host at once. What anything else has written
// to the stand-in of such a file waits for review, and so does all that is found after a kill.

// exportLogins returns the entries that still have to be observed.
func exportLogins(r *recording, entries []*scanEntry) []*scanEntry {
	exporter := exporterFor(r)
	files := exporter.LoginFiles(r.Logins)
	return slices.DeleteFunc(entries, func(s *scanEntry) bool {
		if !r.Ledger.Tracks[s.path].Pending() && exporter.IsStandInOfHandedLogin(s.path) {
			r.dropGuardedChange(s)
			return true
		}
		logins, found := files[s.path]
		if kind := versions.Outline(s.stat).Type; !found || kind != tree.File && kind != tree.Absent {
			return false
		}
		isDone, err := loginExport{r, s, logins, r.Write(s.path, false)}.run()
		if err != nil {
			r.Notify(fmt.Sprintf("a new login in %s stays in the session: %v", s.path, err))
		}
		return isDone
	})
}

type loginExport struct {
	*recording
	s      *scanEntry
	logins passthrough.Logins
	write  Write
}

// run reports whether the entry has nothing to review.
func (x loginExport) run() (isDone bool, _ error) {
	s, file := x.s, x.logins.File
	staged, stat, isRead := x.readStaged()
	real, onHost, err := file.Read()
	if err != nil || !isRead {
		return false, nil //nolint:nilerr // it is reviewed whole, like any other file
	}
	// Claude Code's state is large and often written, and seldom has a key. The rest of it is one of its settings.
	isState, keyName := file.Format == standin.ClaudeState, []byte("primaryApiKey")
	if isState && (staged == nil || !bytes.Contains(staged, keyName) && !bytes.Contains(real, keyName)) {
		return false, nil
	}
	byAgent := x.write.ByAgent && x.Logins != nil
	if _, parsed := file.Settings(staged); staged != nil && (!parsed || len(staged) == 0) {
		return byAgent && !x.Final, nil // it is being written in place, and the next recording finds it again
	}
	base := x.base(real, onHost)
	if byAgent {
		if err := x.logins.Save(base, staged); err != nil {
			return false, err
		}
		s.hostBeforeLogin = &onHost
		if real, _, err = file.Read(); err != nil {
			return false, err
		}
	}
	saving := x.logins.Against(real)
	if shown := saving.AsShown(staged); !bytes.Equal(shown, staged) {
		s.asShown = shown
	}
	if isState || staged == nil || x.Ledger.Tracks[s.path].Pending() || saving.LeavesSettings(base, staged) {
		return false, nil
	}
	if !byAgent {
		if updated, err := saving.Apply(base, staged); updated != nil || err != nil {
			return false, nil //nolint:nilerr // the review has it
		}
	}
	entry := manifest.Entry{Staged: stat.Stamp, Hides: true, Racy: stat.StatusChange >= x.started}
	entry.Version, entry.Source = versions.Outline(stat), mask.Digest(real)
	entry.Digest = store.DigestOf(staged)
	x.Views.Contents.Add(entry.Digest, staged)
	x.Manifest.Set(s.path, entry)
	x.Editor.Postpone(s.path) // the view follows the host again, which takes a pasted key out of the stage
	return true, nil
}

// readStaged gives nil for a file that the sandbox has removed.
func (x loginExport) readStaged() (data []byte, stat tree.Stat, ok bool) {
	if versions.Outline(x.s.stat).Type == tree.Absent {
		return nil, stat, true
	}
	file, stat, err := x.Stage.Files().OpenFile(x.s.path)
	if err != nil {
		return nil, stat, false
	}
	defer file.Close()
	data, err = tree.ReadInto([]byte{}, file, agent.LargestSettings)
	return data, stat, err == nil
}

// base returns the version that the writer started from. If that is no longer known it gives nil, from which no login can be removed.
func (x loginExport) base(real []byte, onHost tree.Stat) []byte {
	if track := x.Ledger.Tracks[x.s.path]; track.PendingAs(tree.File) {
		pending, _ := x.Ledger.Store.Bytes(track.Head())
		return pending
	}
	seen := x.write.Found
	if entry := x.Manifest.Get(x.s.path); entry != nil {
		seen = &entry.Held
	}
	if seen == nil {
		if hostChangedSettings(x.recording, x.s, onHost) {
			return nil
		}
		return x.logins.File.Mask(real)
	}
	data, isKept := x.Views.Contents.Get(seen.Digest)
	if !isKept && seen.Stamp == onHost.Stamp {
		return x.logins.File.Mask(real)
	}
	return data
}
