package commit

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// The history has versions of paths, and does not say which file was moved or copied where.
// That is told here from contents, modes and times.

// mostCompared bounds the files that one write is compared with.
const mostCompared = 16

// findOrigins gives what was moved its old ownership, and notes the ACLs that other files may have lost.
func (a *access) findOrigins() {
	moved := a.followRenames()
	var left, arrived []*write
	for _, w := range a.writes {
		if w.onlyMode() || a.review.InRepository(w.path) {
			continue
		}
		if w.host.Type == tree.File {
			left = append(left, w)
		}
		if w.after.Type == tree.File && w.track != nil && moved[w.path] == "" {
			arrived = append(arrived, w)
		}
	}
	accountedFor := map[string]bool{}
	for _, from := range moved {
		accountedFor[from] = true
	}
	a.followMoves(slices.DeleteFunc(left, func(w *write) bool { return accountedFor[w.path] }), arrived)
	a.followCopies(slices.DeleteFunc(arrived, func(w *write) bool { return w.gets != nil }))
}

// followRenames handles those that a review shows, and the directories that moved with them. It maps new paths to old.
func (a *access) followRenames() map[string]string {
	origins := map[string]string{}
	if !slices.ContainsFunc(a.writes, func(w *write) bool { return w.after.Type == tree.Absent }) {
		return origins
	}
	inherit := func(from, to string) bool {
		old, w := a.written[from], a.written[to]
		if old == nil || w == nil || old.after.Type != tree.Absent || w.host.Type != tree.Absent || w.gets != nil || old.host.Type != w.after.Type {
			return false
		}
		w.gets, origins[to] = old.had, from
		return true
	}
	selected := slices.Clone(a.Selected)
	slices.SortFunc(selected, tracksInTreeOrder)
	for _, change := range a.review.Net(selected, a.UpTo) {
		for from, to := change.From, change.Path; change.Kind == review.Renamed && inherit(from, to) && sameName(from, to); {
			from, to = tree.Parent(from), tree.Parent(to)
		}
	}
	// A file that was edited as well is known by its name in such a directory.
	for _, w := range a.writes {
		if dir, name := tree.Split(w.path); origins[dir] != "" {
			inherit(tree.Join(origins[dir], name), w.path)
		}
	}
	return origins
}

func sameName(a, b string) bool {
	_, a = tree.Split(a)
	_, b = tree.Split(b)
	return a == b
}

// isPlain reports whether an entry has the ownership that any new one of the caller's would.
func isPlain(o *tree.Ownership) bool {
	return int(o.UID) == os.Geteuid() && int(o.GID) == os.Getegid() && !o.HasOwnAttributes()
}

// followMoves handles files that were edited as well as moved, or moved over another.
func (a *access) followMoves(left, arrived []*write) {
	if !slices.ContainsFunc(left, func(w *write) bool { return !isPlain(w.had) }) {
		return
	}
	byContents, deletedIn := map[store.Digest][]*write{}, map[int][]*write{}
	for _, old := range left {
		if old.before.Size > 0 {
			byContents[old.before.Digest] = append(byContents[old.before.Digest], old)
		}
		if old.after.Type == tree.Absent && old.track != nil {
			deletedIn[a.lastStep(old)] = append(deletedIn[a.lastStep(old)], old)
		}
	}
	for _, deleted := range deletedIn {
		slices.SortStableFunc(deleted, func(x, y *write) int { return cmp.Compare(x.before.Size, y.before.Size) })
	}
	for _, w := range arrived {
		var origin *write
		var suspects []*write
		for _, revision := range w.track.Revisions[:w.track.CountUpTo(a.UpTo)] {
			if revision.Type != tree.File {
				continue
			}
			// A move keeps the time, which tells it from a copy or a coincidence.
			same := byContents[revision.Digest]
			if i := slices.IndexFunc(same[:min(len(same), mostCompared)], func(old *write) bool { return old.host.Modified == revision.Modified }); i >= 0 {
				origin = same[i]
				continue
			}
			candidates := slices.DeleteFunc(nearest(deletedIn[revision.Step], revision.Size, sizeBefore), func(old *write) bool {
				return old.had.Equal(w.gets) || w.gets == nil && isPlain(old.had)
			})
			origin, suspects = cmp.Or(origin, a.editedFrom(w, revision.Version, candidates)), append(suspects, candidates...)
		}
		if origin != nil {
			w.gets = origin.had
			a.followDirectories(origin.path, w.path)
			continue
		}
		// It may still be one of them, rewritten past recognition.
		for _, old := range suspects {
			if old.host.Mode == w.after.Mode && w.host.Mode != w.after.Mode {
				a.suspected[w] = append(a.suspected[w], old.had.ACL(tree.AccessACL))
			}
		}
	}
}

func sizeBefore(w *write) int64 { return w.before.Size }

func (a *access) lastStep(w *write) int { return w.track.Revisions[w.track.CountUpTo(a.UpTo)-1].Step }

// followDirectories gives each new directory above a file that kept its name the ownership of the one that it left.
func (a *access) followDirectories(from, to string) {
	for sameName(from, to) {
		from, to = tree.Parent(from), tree.Parent(to)
		old, w := a.written[from], a.written[to]
		if old == nil || w == nil || old.after.Type != tree.Absent || w.host.Type != tree.Absent || w.gets != nil {
			return
		}
		w.gets = old.had
	}
}

// editedFrom returns the deleted file of which a version of w is an edit, or nil.
func (a *access) editedFrom(w *write, version versions.Version, candidates []*write) (origin *write) {
	if len(candidates) == 0 {
		return nil
	}
	data, _ := a.review.Contents(w.track, version)
	best := halfAlike
	if w.host.Type == tree.File {
		own, _ := a.review.Contents(w.track, w.before)
		best = max(best, likeness(own, data))
	}
	staged := a.review.Staged.ACL(w.path, tree.AccessACL)
	for _, old := range candidates {
		before, _ := a.review.Contents(old.track, old.track.At(a.lastStep(old)-1))
		score := likeness(before, data)
		if acl := old.had.ACL(tree.AccessACL); acl != "" && acl.SameEntries(staged) {
			score++ // the ACL has come along, which says more than any contents
		}
		if score > best {
			origin, best = old, score
		}
	}
	return origin
}

// hostFile is a file of the project that a new one may be a copy of.
type hostFile struct {
	path string
	stat tree.Stat
}

// followCopies looks for the sources of new files that give their group more than others. If the
// source has an ACL or another group, a copy that kept only the mode has opened it to the caller's group.
func (a *access) followCopies(added []*write) {
	sources := map[uint16][]hostFile{}
	for _, w := range added {
		if mode := w.after.Mode; mode>>3&^mode&7 != 0 && a.defaultACL(tree.Parent(w.path)) == "" {
			sources[mode] = nil
		}
	}
	if len(sources) == 0 {
		return
	}
	a.findGuarded(sources)
	for _, w := range added {
		for _, source := range nearest(sources[w.after.Mode], w.after.Size, func(f hostFile) int64 { return f.stat.Size }) {
			if source.stat.Modified == w.track.At(a.UpTo).Modified && source.stat.Size == w.after.Size {
				if version, err := versions.Read(a.review.Host, source.path, source.stat); err == nil && version.SameContents(w.after) {
					w.gets = a.review.Host.OwnershipOf(source.path, source.stat) // as cp -p does
					delete(a.suspected, w)
					break
				}
			}
			if acl := a.review.Host.ACL(source.path, tree.AccessACL); acl != "" && a.resembles(w, source) {
				a.suspected[w] = append(a.suspected[w], acl)
			}
		}
	}
}

func (a *access) resembles(w *write, source hostFile) bool {
	before, err := a.review.Contents(&ledger.Track{Path: source.path}, versions.Outline(source.stat))
	after, _ := a.review.Contents(w.track, w.after)
	return err != nil && source.stat.Size == w.after.Size || likeness(before, after) > halfAlike
}

// findGuarded lists, for each mode in byMode, the project's files with an ACL or another group. They are sorted by size.
func (a *access) findGuarded(byMode map[uint16][]hostFile) {
	var mutex sync.Mutex
	_ = a.review.Host.Walk(a.review.Root, func(name []byte, stat tree.Stat) bool { // what cannot be listed was not copied
		mutex.Lock()
		defer mutex.Unlock()
		if files, wanted := byMode[stat.Mode]; wanted && stat.Type == tree.File {
			byMode[stat.Mode] = append(files, hostFile{string(name), stat})
		}
		return !bytes.HasSuffix(name, []byte("/.git"))
	})
	for mode, files := range byMode {
		slices.SortFunc(files, func(x, y hostFile) int { return tree.Compare(x.path, y.path) })
		byMode[mode] = slices.DeleteFunc(files, func(f hostFile) bool {
			return int(f.stat.GID) == os.Getegid() && a.review.Host.ACL(f.path, tree.AccessACL) == ""
		})
		slices.SortStableFunc(byMode[mode], func(x, y hostFile) int { return cmp.Compare(x.stat.Size, y.stat.Size) })
	}
}

// nearest copies the items around a size out of a list that is sorted by it.
func nearest[T any](sorted []T, size int64, sizeOf func(T) int64) []T {
	at, _ := slices.BinarySearchFunc(sorted, size, func(item T, size int64) int { return cmp.Compare(sizeOf(item), size) })
	from := max(min(at-mostCompared/2, len(sorted)-mostCompared), 0)
	return slices.Clone(sorted[from:min(from+mostCompared, len(sorted))])
}

// halfAlike is the likeness above which one file is taken for an edit of another.
const halfAlike = 0.499

// likeness is the share of the bytes of two files that is in lines which both have.
func likeness(a, b []byte) float64 {
	lines := map[string]int{}
	for line := range bytes.Lines(a) {
		lines[string(line)]++
	}
	shared := 0
	for line := range bytes.Lines(b) {
		if lines[string(line)] > 0 {
			lines[string(line)]--
			shared += len(line)
		}
	}
	return 2 * float64(shared) / float64(max(len(a)+len(b), 1))
}
