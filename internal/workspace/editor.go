package workspace

import (
	"errors"
	"fmt"
	"time"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/viewlog"
)

// Editor makes single edits of the stage without losing a write of the sandbox's.
// An edit that has to wait is postponed, and tried again after the next recording.
type Editor struct {
	// PauseWrites keeps a live sandbox from starting to write until resume. It waits for a write to path that has just started.
	PauseWrites func(path string) (resume func())

	w         *Workspace
	postponed map[string]bool
	replaced  []string
	// While Follow runs, these are News.Watched and News.InPlace.
	watched, inPlace map[string]bool
	// stagesEqual has a stand-in staged even if it equals the host's file, which may gain a secret later.
	stagesEqual bool
}

func newEditor(w *Workspace) *Editor {
	return &Editor{w: w, postponed: map[string]bool{}, PauseWrites: func(string) func() { return func() {} }}
}

// edit is one path that the stage may have to change.
type edit struct {
	path     string
	want     ledger.Base
	fromHost bool       // want is the host's version, and not a pending one
	onHost   tree.Stat  // if fromHost
	shown    mask.Shown // likewise
	staged   tree.Stat  // what the stage has there
	cleared  bool       // what the stage had there has been removed to make room
}

// wantHost makes the edit one that shows what the host has, as onHost describes it and as the sandbox may see it.
func (e *edit) wantHost(onHost tree.Stat, shown mask.Shown) {
	e.fromHost, e.onHost, e.shown = true, onHost, shown
	e.want = ledger.Base{Version: versions.Outline(onHost), Stamp: onHost.Stamp}
	if shown.Kind.HasData() {
		e.want = ShownVersion(e.path, shown)
	}
}

// shownNode gives what creates the file that the sandbox gets in place of the host's, and keeps its contents for a later base.
func (ed *Editor) shownNode(e edit) tree.Node {
	ed.w.Views.Contents.Add(e.want.Digest, e.shown.Data)
	return tree.FileOf(e.shown.Data, e.want.Mode, e.want.Modified)
}

// holdsShown reports whether entry is what an edit with data wants. If so, it is brought up to date.
func (ed *Editor) holdsShown(e edit, entry *manifest.Entry) bool {
	if !entry.Equal(e.want.Version) {
		// An agent's settings keep its caches for as long as the host's file is in step with them.
		isInStep := entry.Stamp == e.want.Stamp && entry.Source == e.want.Source && !entry.Stale
		return isInStep && standin.Format(e.shown.Verdict.StandIn).IsAgents()
	}
	if entry.Stamp != e.want.Stamp || entry.Source != e.want.Source || entry.Stale {
		entry.Stamp, entry.Source, entry.Stale = e.want.Stamp, e.want.Source, false
		ed.w.Manifest.Touch(e.path)
		ed.w.Views.ForgetDiscarded(e.path)
	}
	return true
}

// errInUse reports an entry of a live stage that must stay, because a write to it would be lost.
var errInUse = errors.New("the sandbox is writing to it")

// Postpone has the next Follow look at path again.
func (ed *Editor) Postpone(path string) { ed.postponed[path] = true }

// PostponedRefs lists the files with git's refs, and the git indexes, that have yet to follow the host.
func (ed *Editor) PostponedRefs() (paths []string) {
	for path := range ed.postponed {
		if gitrepo.PartAt(path).HoldsRefs() || versions.IsGitIndex(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// TakeReplaced returns the paths of a live stage that escrow has edited since the last call.
func (ed *Editor) TakeReplaced() []string {
	paths := ed.replaced
	ed.replaced = nil
	return paths
}

// guard runs change, which edits path and was chosen when the stage had planned there.
// A live stage is left alone if the sandbox has written there since, or has the file open for writing.
func (ed *Editor) guard(path string, planned tree.Stat, change func() error) error {
	stage := ed.w.Stage
	if !stage.Live() {
		return change()
	}
	resume := ed.PauseWrites(path)
	defer resume()
	now, _ := stage.Stat(path)
	if !manifest.Unwritten(planned, now) || now.Type == tree.File && stage.Files().OpenForWriting(path) {
		ed.Postpone(path)
		return errInUse
	}
	if err := change(); err != nil {
		return err
	}
	ed.replaced = append(ed.replaced, path)
	ed.w.Views.ForgetDiscarded(path)
	return nil
}

// apply is guard for an edit. If that shows a live sandbox a newer version of the
// host's, apply remembers what the view had until then, which a running command may have read.
func (ed *Editor) apply(e edit, change func() error) error {
	w := ed.w
	if !e.fromHost || e.cleared || !w.Stage.Live() || w.Scratch.Covers(e.path, e.onHost) {
		return ed.guard(e.path, e.staged, change)
	}
	former := ed.formerBase(e)
	if err := ed.guard(e.path, e.staged, change); err != nil {
		return err
	}
	if former.Unsure || former.Stamp != e.onHost.Stamp || former.Type != e.onHost.Type || former.Mode != e.onHost.Mode {
		w.Views.AddFormer(e.path, former)
	}
	// No trap tells of a write to a copy, so by the time that one is found both sides may have overwritten its base.
	if !w.backend.showsHost() && e.onHost.Type == tree.File {
		staged, _ := w.Stage.Stat(e.path)
		w.Views.Contents.Read(w.Stage.Files(), e.path, staged)
	}
	return nil
}

func (ed *Editor) formerBase(e edit) (former viewlog.Former) {
	w := ed.w
	switch entry := w.Manifest.Get(e.path); {
	case entry != nil:
		former.Base = w.Views.BaseOf(w.Host, e.path, entry)
		if former.Equal(entry.Version) && !former.IsStored() {
			w.Views.Contents.Read(w.Stage.Files(), e.path, e.staged)
		}
	case !w.backend.showsHost(): // the sandbox saw nothing there
	case e.onHost.Type == tree.Absent:
		former.UnknownBefore = w.Views.HostEdit(e.path).Removed - 1
	default:
		former.UnknownBefore = e.onHost.StatusChange
	}
	return former
}

// place puts node into the stage. It keeps the inode if a file watcher inside would otherwise lose the file.
func (ed *Editor) place(path string, node tree.Node) error {
	if ed.inPlace[path] && node.Type == tree.File && ed.w.Stage.Overwrite(path, node) == nil {
		return nil
	}
	return ed.w.backend.put(path, node)
}

// mustWait reports whether an edit of a live stage would undo a write that the next recording is to
// take, or would show a file that an editor on the host has emptied and is about to write. entry may be nil.
func (ed *Editor) mustWait(e edit, entry *manifest.Entry) bool {
	if entry != nil && ed.writtenSinceRecording(e, entry) {
		return true
	}
	justEmptied := e.onHost.Type == tree.File && e.onHost.Size == 0 && time.Since(time.Unix(0, e.onHost.StatusChange)) < time.Second
	return e.fromHost && justEmptied && ed.w.Host.OpenForWriting(e.path)
}

func (ed *Editor) writtenSinceRecording(e edit, entry *manifest.Entry) bool {
	if e.staged.Type == tree.Dir {
		return e.want.Type != tree.Dir && entry.IsOtherDir(ed.w.Stage.Files(), e.path, e.staged)
	}
	return !entry.MatchesStage(e.staged)
}

// explain returns what is to be made of the failure of an edit of path. A live sandbox goes on, with a notice.
func (ed *Editor) explain(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case tree.NotEmpty(err): // scratch files keep their directory
		return nil
	case errors.Is(err, errInUse): // it is tried again
		return nil
	case ed.w.Stage.Live():
		ed.w.Notify(fmt.Sprintf("the sandbox still sees the old %s: %v", path, err))
		return nil
	}
	return fmt.Errorf("cannot stage %s: %w", path, err)
}
