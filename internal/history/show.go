package history

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// Show makes the stage show each pending path's latest version, and the
// host's version everywhere else. It must follow a recording, and can be
// repeated after a crash.
func (r *Recorder) Show() error {
	if err := r.loadIndex(); err != nil {
		return err
	}
	if r.copy != nil {
		// The rest of a copy follows the host when a sandbox is there to see it: see Mirror.
		return r.rewriteCopy(r.outdated(func(entry *held) bool { return !entry.fromHost() || entry.stale }), nil)
	}
	paths := r.outdated(func(*held) bool { return true })
	if !r.Stage.Live() {
		paths = append(paths, r.exposedBy(paths)...)
	}
	return r.show(paths)
}

// outdated lists the pending paths that the stage does not show, and the chosen ones of its other entries.
func (r *Recorder) outdated(chosen func(*held) bool) (paths []string) {
	for path, entry := range r.index.entries {
		track := r.Ledger.Tracks[path]
		pending := track.Differs()
		if pending && entry.fromHost() { // an undo took it from the host again
			entry.Stamp, r.index.dirty = tree.Stamp{}, true
		}
		if !pending && chosen(entry) || pending && (entry.stale || !entry.shows(track.Head()) || r.isUncovered(track)) {
			paths = append(paths, path)
		}
	}
	for path, track := range r.Ledger.Tracks {
		if r.index.entries[path] == nil && track.Differs() {
			paths = append(paths, path)
		}
	}
	return append(paths, r.displacedBy(paths)...)
}

// displacedBy lists the copies of the host's files that must make room, because a
// directory among paths is to become a pending file. An undo can ask for that.
func (r *Recorder) displacedBy(paths []string) (displaced []string) {
	for _, path := range paths {
		entry, track := r.index.entries[path], r.Ledger.Tracks[path]
		if entry != nil && entry.Type == tree.Dir && track.Differs() && track.Head().HasContents() {
			displaced = append(displaced, r.Shadows(func(below string) bool { return tree.Within(below, path) })...)
		}
	}
	return displaced
}

// isUncovered reports whether an overlay shows the host's file in spite of a pending deletion.
// A deletion has no whiteout while the host has nothing there either.
func (r *Recorder) isUncovered(track *Track) bool {
	if parent := r.Ledger.Tracks[tree.Parent(track.Path)]; r.overlay == nil || track.Head().Type != tree.Absent || parent.Differs() && parent.Head().Type != tree.Dir {
		return false
	}
	if staged, _ := r.Stage.Stat(track.Path); staged.Type != tree.Absent || r.underHiding(tree.Parent(track.Path)) {
		return false
	}
	onHost, _ := r.Host.Stat(track.Path)
	return onHost.Type != tree.Absent
}

// Distrust makes the next Show write an idle stage afresh, after an edit of it was cut short.
func (r *Recorder) Distrust() error {
	if err := r.Forget(); err != nil {
		return err
	}
	for _, entry := range r.index.entries {
		entry.stale = true
	}
	var mutex sync.Mutex
	onlyScratch := r.onlyScratch()
	err := r.Stage.Walk("/", func(name []byte, stat tree.Stat) bool {
		path := string(name)
		verdict := r.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: stat.Type == tree.Dir})
		// Scratch and passthrough files have no other copy.
		only := verdict.Verb == policy.VerbScratch || verdict.Decision == policy.Allowed
		if only && r.Ledger.Tracks[path] == nil {
			return stat.Type == tree.Dir && !onlyScratch(path)
		}
		mutex.Lock()
		defer mutex.Unlock()
		if r.index.entries[path] == nil {
			r.index.entries[path] = &held{Base: Base{Version: Outline(stat)}, hides: true, stale: true}
		}
		return stat.Type == tree.Dir
	})
	return errors.Join(err, r.Stage.Finish())
}

// exposedBy lists what an idle stage must mark anew, because a directory above it will stop hiding the host's.
func (r *Recorder) exposedBy(paths []string) []string {
	opened := map[string]bool{}
	for _, path := range paths {
		for ; path != "/" && !opened[path]; path = tree.Parent(path) {
			if entry := r.index.entries[path]; entry != nil && entry.hides && (entry.Type == tree.Dir || r.wantsDir(path)) {
				opened[path] = true
			}
		}
	}
	if len(opened) == 0 {
		return nil
	}
	var exposed []string
	for path, entry := range r.index.entries {
		for above := path; above != "/" && (entry.Type == tree.Absent || entry.Type == tree.Dir); above = tree.Parent(above) {
			if opened[above] {
				exposed = append(exposed, path)
				break
			}
		}
	}
	return exposed
}

func (r *Recorder) wantsDir(path string) bool {
	if track := r.Ledger.Tracks[path]; track.Differs() {
		return track.Head().Type == tree.Dir
	}
	onHost, _ := r.Host.Stat(path)
	return onHost.Type == tree.Dir
}

// edit is one path that the stage may have to change.
type edit struct {
	path    string
	want    Base
	follows bool      // the host, and not a pending version
	onHost  tree.Stat // if it follows
	staged  tree.Stat // what the stage has there
	cleared bool      // what the stage had there has been removed to make room
}

func (r *Recorder) show(paths []string) (err error) {
	defer func() { err = errors.Join(err, r.Ledger.Store.Flush(), r.Stage.Finish(), r.linkNames()) }()
	if r.Stage.Live() {
		// What is bypassed waits until the stage is idle: an edit would be made on the host.
		paths = slices.DeleteFunc(r.withHidden(paths), r.overlay.Bypassed)
	}
	slices.SortFunc(paths, tree.Compare)
	if paths = slices.Compact(paths); !r.Stage.Live() {
		paths = r.releaseTrees(paths)
	}
	var edits []edit
	for _, path := range paths {
		if e, needed := r.plan(path); needed {
			edits = append(edits, e)
		}
	}
	// Children go before their directory does, and come after it.
	for _, e := range slices.Backward(edits) {
		err = errors.Join(err, r.explain(e, r.takeAway(e)))
	}
	for _, e := range edits {
		if e.want.Type != tree.Absent && (!e.follows || r.Stage.Live()) {
			err = errors.Join(err, r.explain(e, r.put(e)))
		} else if !e.follows && !r.Stage.Live() {
			err = errors.Join(err, r.explain(e, r.hide(e)))
		}
	}
	return err
}

// withHidden adds what the host has in directories that follow it but were
// remade inside: a live overlay never looks into those again.
func (r *Recorder) withHidden(paths []string) []string {
	listed := map[string]bool{}
	for i := 0; i < len(paths); i++ {
		path := paths[i]
		if listed[path] || r.Ledger.Tracks[path].Differs() || !r.underHiding(path) {
			continue
		}
		listed[path] = true
		names, _ := r.Host.Names(path) // most are not directories
		for _, name := range names {
			paths = append(paths, tree.Join(path, name))
		}
	}
	return paths
}

func (r *Recorder) underHiding(path string) bool {
	for ; path != "/"; path = tree.Parent(path) {
		if entry := r.index.entries[path]; entry != nil && entry.hides {
			return true
		}
	}
	return false
}

func (r *Recorder) explain(e edit, err error) error {
	switch {
	case err == nil || tree.NotEmpty(err): // scratch files keep their directory
		return nil
	case errors.Is(err, errInUse): // it is tried again
		return nil
	case r.Stage.Live():
		r.Notify(fmt.Sprintf("the sandbox still sees the old %s: %v", e.path, err))
		return nil
	}
	return fmt.Errorf("cannot stage %s: %w", e.path, err)
}

func (r *Recorder) plan(path string) (e edit, needed bool) {
	e.path = path
	if track := r.Ledger.Tracks[path]; track.Differs() {
		e.want.Version = track.Head()
	} else {
		e.follows = true
		e.onHost, _ = r.Host.Stat(path)
		if r.Stage.Live() && r.index.entries[path] != nil && r.pendingAbove(path) {
			e.onHost = tree.Stat{} // the copy must go, since its directory does
		}
		e.want = Base{Version: Outline(e.onHost), Stamp: e.onHost.Stamp}
	}
	if !r.Stage.Live() {
		return e, true
	}
	entry := r.index.entries[path]
	e.staged, _ = r.Stage.Stat(path)
	switch {
	case entry != nil && r.writtenSinceRecording(e, entry) || r.hostIsSaving(e):
		r.postponed[path] = true
		return e, false
	case !e.follows:
		return e, true
	case entry == nil && e.staged.Type != tree.Absent && e.staged.Type != tree.Dir && !r.isScratch(path, e.staged):
		return e, false
	}
	return e, r.behindHost(&e, entry)
}

// behindHost reports whether a live stage shows something other than the host's version.
func (r *Recorder) behindHost(e *edit, entry *held) bool {
	target := policy.Target{Path: e.path, Dir: e.onHost.Type == tree.Dir}
	if e.onHost.Type != tree.Absent && r.Policy.Decide(policy.OpRead, target).Verb == policy.VerbDeny {
		return false
	}
	if e.onHost.Type != tree.Absent && r.pendingAbove(e.path) {
		return false
	}
	if entry == nil {
		// The overlay shows the host's own file, unless it is stale or hidden.
		seen, _ := r.overlay.Seen(e.path)
		differs := Outline(seen) != e.want.Version || seen.Type == tree.File && r.overlay.ShowsCopy(e.path, seen, e.onHost)
		return (differs || r.mustAnnounce(e)) && r.Policy.Decide(policy.OpWrite, target).Decision == policy.Staged
	}
	if entry.Stamp == e.onHost.Stamp && entry.Type == e.want.Type && entry.Mode == e.want.Mode {
		return false
	}
	if e.want.HasContents() && e.want.CouldEqual(entry.Version, e.path) {
		e.want.Version, _ = Read(r.Host, e.path, e.onHost)
	}
	// An index that the host refreshed is left as it is.
	if e.want.Equal(entry.Version) {
		entry.Stamp = e.onHost.Stamp
		r.index.touch(e.path)
		delete(r.droppedBases, e.path)
		return false
	}
	e.want.Version = Outline(e.onHost)
	return true
}

// takeAway removes what must not stay: in an idle stage whatever follows the
// host, and in any stage the contents of a directory that is to go.
func (r *Recorder) takeAway(e edit) error {
	if r.Stage.Live() {
		if e.want.Type != tree.Absent {
			return nil
		}
		if err := r.followHost(e, func() error { return r.overlay.Remove(e.path, r.news.Watched[e.path]) }); err != nil {
			return err
		}
		if !e.follows || !r.isScratch(e.path, e.onHost) {
			r.index.set(e.path, held{hides: true})
		}
		return nil
	}
	if !e.follows && e.want.Type != tree.Absent {
		return nil
	}
	err := r.Stage.Release(e.path)
	if tree.NotEmpty(err) && e.want.Type != tree.Dir {
		err = r.overlay.ReleaseDeletions(e.path)
	}
	if !tree.NotEmpty(err) || !e.follows {
		if e.follows {
			r.unlinked = r.unlinked || r.index.entries[e.path] != nil && r.index.entries[e.path].SameAs != ""
			r.index.remove(e.path)
		}
		return err
	}
	if e.onHost.Type != tree.Dir {
		r.leaveBehind(e)
		return nil
	}
	// A directory with pending changes in it stays, looking like the host's.
	return r.put(e)
}

func (r *Recorder) hide(e edit) error {
	r.index.set(e.path, held{hides: true})
	if parent := r.Ledger.Tracks[tree.Parent(e.path)]; parent.Differs() && parent.Head().Type != tree.Dir {
		return nil
	}
	err := r.overlay.Hide(e.path)
	r.noteCopiedDirs(e.path)
	return err
}

func (r *Recorder) put(e edit) error {
	entry := r.index.entries[e.path]
	if e.want.Type == tree.Dir && entry != nil && entry.Type == tree.Dir && entry.Mode == e.want.Mode && !entry.hides && !entry.stale {
		return nil
	}
	node, err := r.node(&e)
	if err == nil {
		err = r.followHost(e, func() error { return r.place(e.path, node) })
	}
	isDir := e.want.Type == tree.Dir
	if err == nil && isDir && !r.Stage.Live() {
		err = r.overlay.Uncover(e.path)
	}
	if err != nil {
		return err
	}
	if !e.follows {
		r.noteHolders(e.path)
		r.noteCopiedDirs(e.path)
	}
	staged, err := r.Stage.Stat(e.path)
	// A directory put into a live stage may be opaque, with its contents following one by one.
	hides := !isDir || r.Stage.Live() && (stage.Opaque(r.Stage.Files(), e.path))
	if e.follows && r.isScratch(e.path, staged) {
		return err
	}
	r.unlinked = r.unlinked || e.want.SameAs != ""
	r.index.set(e.path, held{Base: e.want, staged: staged.Stamp, hides: hides, racy: !isDir})
	return err
}

// node gives what creates the wanted version, and completes a version that comes from the host.
func (r *Recorder) node(e *edit) (_ tree.Node, err error) {
	if !e.follows {
		return r.Ledger.Store.Node(e.want.Version)
	}
	if e.onHost.Type == tree.File && e.onHost.Size <= textdiff.MaxText {
		// Read once, so that the index describes the very bytes that are staged.
		data, err := readSmall(r.Host, e.path, textdiff.MaxText)
		e.want.Version = versionOf(e.want.Version, e.path, data)
		return tree.FileOf(data, e.want.Mode, e.want.Modified), err
	}
	if e.want.Version, err = Read(r.Host, e.path, e.onHost); err != nil && !errors.Is(err, fs.ErrPermission) {
		return tree.Node{}, err
	}
	return r.Host.CopyOf(e.path, e.onHost)
}
