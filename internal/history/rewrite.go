package history

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/escrow/escrow/internal/tree"
)

// copyEdit is one path that a copy has to change.
type copyEdit struct {
	edit
	done bool // staged is then what it was given
}

// rewriteCopy makes a copy show, at each of paths, the pending version, or else
// the host's, or nothing if that is unwanted.
func (r *Recorder) rewriteCopy(paths []string, unwanted map[string]bool) (err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish(), r.linkNames()) }()
	slices.SortFunc(paths, tree.Compare)
	var edits, files, replacements []*copyEdit
	for _, path := range slices.Compact(paths) {
		if e := r.planCopy(path, unwanted[path]); e != nil {
			edits = append(edits, e)
		}
	}
	// Children go before their directory does, and come after it.
	for _, e := range slices.Backward(edits) {
		err = errors.Join(err, r.explain(e.edit, r.clearFor(e)))
	}
	for _, e := range edits {
		switch {
		case e.done:
		case e.follows && e.want.Type == tree.File && e.staged.Type == tree.Absent && (r.index.entries[e.path] == nil || !r.Stage.Live()):
			err, files = errors.Join(err, r.explain(e.edit, r.Stage.MakeDirs(tree.Parent(e.path)))), append(files, e)
		case e.want.Type == tree.File:
			replacements = append(replacements, e)
		default:
			err = errors.Join(err, r.explain(e.edit, r.putInCopy(e)))
		}
	}
	if err == nil {
		err = r.copyNewFiles(files)
	}
	// These come last, so that a git that is running finds the objects before the refs that lead to them.
	for _, e := range replacements {
		err = errors.Join(err, r.explain(e.edit, r.putInCopy(e)))
	}
	for _, e := range edits {
		if e.done && e.want.Type != tree.Absent {
			r.noteCopied(e)
		}
	}
	return err
}

// planCopy returns nil if the copy is to be left as it is.
func (r *Recorder) planCopy(path string, unwanted bool) *copyEdit {
	e, entry := &copyEdit{edit: edit{path: path}}, r.index.entries[path]
	e.staged, _ = r.Stage.Stat(path)
	intact := entry == nil && e.staged.Type == tree.Absent || entry != nil && entry.describes(e.staged)
	if r.Stage.Live() && !intact {
		if entry != nil {
			r.postponed[path] = true
		}
		return nil // written since the recording; the next one takes it
	}
	if track := r.Ledger.Tracks[path]; track.Differs() {
		if e.want.Version = track.Head(); intact && entry != nil && entry.shows(e.want.Version) {
			entry.stale = false
			return nil
		}
		return e
	}
	e.follows = true
	if e.onHost, _ = r.Host.Stat(path); unwanted || r.hides(path, e.onHost) || r.pendingAbove(path) || isGitLock(path) && r.Stage.Live() {
		e.onHost = tree.Stat{}
	}
	e.want = Base{Version: Outline(e.onHost), Stamp: e.onHost.Stamp}
	switch {
	case r.Stage.Live() && (r.databaseInUse(path) || r.hostIsSaving(e.edit) || entry != nil && r.writtenSinceRecording(e.edit, entry)):
		r.postponed[path] = true
		return nil
	case !intact || entry == nil || e.want.Type == tree.Absent:
	case entry.follows(e.onHost) || e.want.CouldEqual(entry.Version, path) && r.hostHas(path, e.onHost, entry.Version):
		entry.Stamp, entry.stale = e.onHost.Stamp, false
		r.index.touch(path)
		delete(r.droppedBases, path)
		return nil
	case r.Stage.Live() && slices.Contains(r.Policy.Exempt, path):
		return nil // it was spared for its contents, and the new ones may be a secret
	}
	return e
}

// databaseInUse reports whether path is a log of a SQLite database that the sandbox has its own version of, or has open.
func (r *Recorder) databaseInUse(path string) bool {
	database := DatabaseFor(path)
	return string(database) != path && database.In(r.Stage.Files()) &&
		(r.Ledger.Tracks[string(database)].Differs() || r.Stage.Files().OpenForWriting(string(database)))
}

// describes reports whether the stage's entry is as the index last saw it.
func (h *held) describes(staged tree.Stat) bool {
	seen := Outline(staged)
	return h.Type == seen.Type && h.Mode == seen.Mode && (h.Type == tree.Absent || h.Type == tree.Dir || sameEntry(staged, tree.Stat{Stamp: h.staged, Names: h.names()}))
}

// names is more than one if the entry was recorded with hard links.
func (h *held) names() uint32 {
	if h.SameAs != "" {
		return 2
	}
	return 1
}

// pendingAbove reports whether the sandbox has done away with a directory on the way to path.
func (r *Recorder) pendingAbove(path string) bool {
	for dir := tree.Parent(path); dir != "/" && len(r.Ledger.Tracks) > 0; dir = tree.Parent(dir) {
		if track := r.Ledger.Tracks[dir]; track.Differs() && track.Head().Type != tree.Dir {
			return true
		}
	}
	return false
}

// clearFor removes what the wanted version cannot simply replace.
func (r *Recorder) clearFor(e *copyEdit) error {
	var err error
	if e.want.Type == tree.Absent && e.staged.Type != tree.Absent || e.staged.Type == tree.Dir && e.want.Type != tree.Dir ||
		e.want.Type != tree.Absent && r.copy.StandsIn(e.path) {
		if err = r.followHost(e.edit, func() error { return r.Stage.Release(e.path) }); err != nil && !tree.NotEmpty(err) {
			e.want.Type, e.done = tree.Absent, true
			return err
		}
		e.staged, e.cleared = tree.Stat{}, true
	}
	switch entry := r.index.entries[e.path]; {
	case e.want.Type == tree.Absent && !e.follows:
		r.index.set(e.path, held{hides: true})
	case e.follows && tree.NotEmpty(err):
		r.leaveBehind(e.edit)
	case err != nil || e.want.Type == tree.Absent || entry != nil && !entry.describes(e.staged):
		// Otherwise the entry stays until it is replaced, since that fails if the sandbox is writing there.
		r.index.remove(e.path)
	}
	if err != nil || e.want.Type == tree.Absent {
		e.want.Type, e.done = tree.Absent, true
	}
	return nil
}

func (r *Recorder) putInCopy(e *copyEdit) (err error) {
	var node tree.Node
	if e.follows {
		host := r.Host.Fork() // the stage uses the other meanwhile
		defer host.Forget()
		node, err = r.hostNode(host, e)
	} else {
		node, err = r.pendingNode(e.path, e.want.Version)
	}
	if err == nil {
		err = r.followHost(e.edit, func() error { return r.place(e.path, node) })
	}
	if e.follows && unreadable(err) {
		return r.dropUnreadable(e)
	} else if err == nil {
		e.staged, err = r.Stage.Stat(e.path)
	}
	e.done = err == nil
	return err
}

// dropUnreadable removes the copy of a file that the host has closed, or removed just now.
func (r *Recorder) dropUnreadable(e *copyEdit) error {
	err := r.followHost(e.edit, func() error { return r.Stage.Release(e.path) })
	if err == nil {
		r.index.remove(e.path)
	}
	return err
}

// unreadable reports whether a host file could not be copied for being closed to the user, or gone.
func unreadable(err error) bool { return tree.Missing(err) || errors.Is(err, fs.ErrPermission) }

// copyNewFiles is the bulk of a first copy. Their directories are there.
func (r *Recorder) copyNewFiles(edits []*copyEdit) error {
	var done atomic.Int64
	return tree.Parallel(len(edits), func(from, to int) error {
		host, files := r.Host.Fork(), r.Stage.Files().Fork()
		defer host.Forget()
		defer files.Forget()
		for _, e := range edits[from:to] {
			if err := r.copyNewFile(host, files, e); err != nil && !unreadable(err) && !errors.Is(err, fs.ErrExist) {
				if err := r.explain(e.edit, err); err != nil {
					return err
				}
			}
		}
		if r.layout == nil || r.layout.Progress == nil {
			return nil
		}
		return r.layout.Progress(int(done.Add(int64(to-from))), len(edits))
	})
}

func (r *Recorder) copyNewFile(host, files *tree.Tree, e *copyEdit) error {
	node, err := r.hostNode(host, e)
	if err != nil {
		return err
	}
	path := e.path
	if r.Stage.Live() { // nothing inside may see half a file
		path = tree.Join(tree.Parent(path), tree.TemporaryName())
	}
	if err = files.Create(path, node); err == nil && path != e.path {
		err = files.RenameNew(path, filepath.Base(e.path))
	}
	if err != nil {
		_ = files.Remove(path)
		return err
	}
	e.staged, err = files.Stat(e.path)
	e.done = err == nil
	return err
}

// hostNode gives what copies the host's version, and completes e.want. A large
// file is not read for its digest, which would undo the gain of sharing its blocks.
func (r *Recorder) hostNode(host *tree.Tree, e *copyEdit) (node tree.Node, err error) {
	const worthSharing = 32 << 10
	if e.want.Type == tree.File {
		tree.AwaitClock(e.onHost.StatusChange + 1) // a later write must change the host's stamp
	}
	if node, err = host.CopyOf(e.path, e.onHost); err != nil || !e.want.HasContents() {
		return node, err
	}
	var nowhere *Store
	if e.want.Type == tree.Symlink {
		e.want.Version, err = nowhere.keepBytes(e.want.Version, e.path, []byte(node.Target))
		return node, err
	}
	if e.onHost.Size > tree.ChunkSize && (e.onHost.Size > LargestIndex || !isGitIndex(e.path)) {
		return node, nil
	}
	node.Fill = func(file *os.File) error {
		source, _, err := host.OpenFile(e.path)
		if err != nil {
			return err
		}
		defer source.Close()
		tree.CopyACL(file, source)
		// A keeper that is starting collects no garbage.
		buffer, _ := buffers.Get().(*[]byte)
		defer buffers.Put(buffer)
		shared := e.onHost.Size >= worthSharing && tree.Clone(file, source)
		if shared {
			source = file
		}
		if *buffer, err = readInto(*buffer, source, math.MaxInt); err != nil {
			return err
		}
		data := relocated(e.path, *buffer)
		if e.want.Version, err = nowhere.keepBytes(e.want.Version, e.path, data); err != nil || shared {
			return err
		}
		// The host's symbolic links stay as they are, because git may track them.
		if r.isLink(e.path, e.want.Version) {
			data = r.linkForCopy(e.path, data)
		}
		_, err = file.Write(data)
		return err
	}
	return node, nil
}

func (r *Recorder) noteCopied(e *copyEdit) {
	if e.want.Type == tree.Dir {
		e.staged, _ = r.Stage.Stat(e.path) // filling it changed its stamp
	}
	if !e.follows {
		r.noteHolders(e.path)
	}
	if e.follows && r.Stage.Live() && !e.cleared && r.index.entries[e.path] == nil && len(r.formerBases[e.path]) == 0 {
		r.addFormerBase(e.path, formerBase{}) // a running command may have found nothing there
	}
	r.unlinked = r.unlinked || e.want.SameAs != ""
	if e.follows && r.isScratch(e.path, e.staged) {
		r.index.remove(e.path)
	} else {
		r.index.set(e.path, held{Base: e.want, staged: e.staged.Stamp, racy: !e.follows && e.want.Type != tree.Dir})
	}
}

// disown marks a change to a guarded path in a copy, where no wall stops it, to be undone once the stage is idle.
func (r *Recorder) disown(s *sighting) {
	entry := r.index.entries[s.path]
	if s.stat.Type == tree.Dir && (entry == nil || entry.describes(s.stat)) {
		return
	}
	if entry == nil || !entry.stale {
		r.Notify("the change to " + s.path + " is dropped: the policy guards the host's")
	}
	r.index.set(s.path, held{Base: Base{Version: Version{Type: tree.Special}}, stale: true})
}
