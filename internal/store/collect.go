package store

import (
	"cmp"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Collection frees the contents that nothing refers to, while other processes go on reading and writing.
//
// It asks twice which digests are in use. After the first answer it condemns, by renaming them, the packs that
// are worth freeing. From then on a writer may still read those, but stores its own copy of whatever it needs
// from them. The second answer therefore has every digest that must survive. Those are copied
// to a new pack, and that is durable before a condemned pack is deleted.
//
// A kill at any point leaves only condemned packs, which stay readable, and second copies.
type Collection struct {
	// InUse returns the digests that anything refers to. It must wait for each writer
	// that was under way when it was called, until that has stored its references.
	InUse func() (map[Digest]bool, error)
	// Thorough also rewrites the packs of which only a little would be freed.
	Thorough bool
}

// Run collects the store in dir. Only one collection may run at a time.
func (c Collection) Run(dir string) error {
	s := Open(dir)
	defer s.Close()
	sweep := sweep{Store: s, lists: map[Digest][]location{}}
	if err := sweep.scan(); err != nil {
		return err
	}
	inUse, err := c.InUse()
	if err != nil {
		return err
	}
	if err := sweep.mark(inUse); err != nil {
		return err
	}
	if err := errors.Join(sweep.condemnPacks(c.Thorough), sweep.condemnClones()); err != nil {
		return err
	}
	if inUse, err = c.InUse(); err != nil {
		return err
	}
	// A list that was written since the first scan may name chunks in a condemned pack.
	if err := sweep.scan(); err != nil {
		return err
	}
	if err := sweep.mark(inUse); err != nil {
		return err
	}
	return errors.Join(sweep.deleteClones(), sweep.deletePacks(), sweep.compactIndex())
}

// sweep is the state of one collection.
type sweep struct {
	*Store
	scanned   map[packID]*scannedPack
	lists     map[Digest][]location
	live      map[Digest]bool // with the chunks of each list
	condemned []*scannedPack
}

type scannedPack struct {
	id      packID
	size    int64
	records []packed
	// liveSize counts each live record only in the newest pack that has it.
	liveSize int64
}

// scan reads the headers in each pack that is new or has grown.
func (w *sweep) scan() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	ids, err := w.listPacks()
	if err != nil {
		return err
	}
	before := w.scanned
	w.scanned = map[packID]*scannedPack{}
	for _, id := range ids {
		info, err := os.Lstat(w.packs.path(id))
		if known := before[id]; known != nil && (err != nil || info.Size() == known.size) {
			w.scanned[id] = known
			continue
		}
		records, size, err := w.scanPack(id)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its writer has taken it back
		}
		if err != nil {
			return err
		}
		w.scanned[id] = &scannedPack{id: id, size: size, records: records}
		for _, r := range records {
			if r.kind == listRecord {
				w.lists[r.digest] = append(w.lists[r.digest], r.location)
			}
		}
	}
	return nil
}

// mark works out which records are live. A list that cannot be read is an error, since its chunks would pass for garbage.
func (w *sweep) mark(inUse map[Digest]bool) error {
	w.live = inUse
	for digest, places := range w.lists {
		if !inUse[digest] {
			continue
		}
		markChunks := func(found record) bool {
			chunks, _ := found.check() // a damaged list has none that anybody could find
			for _, chunk := range chunks {
				w.live[chunk.digest] = true
			}
			return true
		}
		read := false
		for _, place := range places {
			read = w.packs.use(digest, place, markChunks) || read
		}
		if !read {
			return errors.New("cannot read " + w.packs.path(places[0].pack))
		}
	}
	counted := map[Digest]bool{}
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(w.scanned))) {
		pack := w.scanned[id]
		pack.liveSize = 0
		for _, r := range pack.records {
			if w.live[r.digest] && !counted[r.digest] {
				counted[r.digest] = true
				pack.liveSize += r.size()
			}
		}
	}
	return nil
}

func (w *sweep) condemnPacks(thorough bool) error {
	// Each run that changes anything leaves a pack. Many small ones are worth joining.
	const smallPack, manyPacks, overhead = 1 << 20, 16, 64
	small := 0
	for _, pack := range w.scanned {
		if pack.size < smallPack {
			small++
		}
	}
	for _, pack := range w.scanned {
		garbage := pack.size - pack.liveSize
		worthIt := garbage > pack.size/4 || thorough && garbage > overhead || pack.size < smallPack && small > manyPacks
		condemned, err := w.condemn(pack.id, worthIt || len(pack.records) == 0)
		if err != nil {
			return err
		}
		if condemned {
			w.condemned = append(w.condemned, pack)
		}
	}
	return nil
}

// condemn renames a pack if that is wanted and no writer has the pack open. It reports whether the pack is condemned now.
func (w *sweep) condemn(id packID, wanted bool) (bool, error) {
	path := w.packs.path(id)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, missing := os.Lstat(path + condemnedSuffix) // a collection that was cut short may have left it
		return missing == nil, nil
	}
	if err != nil {
		return false, err
	}
	defer file.Close()
	if !wanted {
		return false, nil
	}
	if locked, err := lockInPlace(file); !locked {
		return false, err
	}
	// Its writer may have added to it since the scan.
	delete(w.scanned, id)
	return true, os.Rename(path, path+condemnedSuffix)
}

// deletePacks begins with the packs that have the least to copy, so that on a full disk each makes room for the next.
func (w *sweep) deletePacks() error {
	var packs []*scannedPack
	for _, pack := range w.condemned {
		packs = append(packs, w.scanned[pack.id])
	}
	slices.SortFunc(packs, func(a, b *scannedPack) int { return cmp.Compare(a.liveSize, b.liveSize) })
	for len(packs) > 0 {
		// Small packs share one sync.
		count, copied := 1, packs[0].liveSize
		for count < len(packs) && (copied > 0) == (packs[count].liveSize > 0) && copied+packs[count].liveSize <= fullBuffer {
			copied += packs[count].liveSize
			count++
		}
		if err := w.moveOutOf(packs[:count]); err != nil {
			return errors.Join(err, w.pardon(packs))
		}
		packs = packs[count:]
	}
	return nil
}

// moveOutOf deletes some condemned packs, once their live records are durable elsewhere.
func (w *sweep) moveOutOf(packs []*scannedPack) (err error) {
	isSound := func(found record) bool {
		_, ok := found.check()
		return ok
	}
	for _, pack := range packs {
		for _, r := range pack.records {
			if err != nil || !w.live[r.digest] || w.keepExisting(r.digest, isSound) {
				continue
			}
			read := w.packs.use(r.digest, r.location, func(found record) bool {
				if isSound(found) { // a damaged record can be read by nobody
					err = w.putRecord(r.digest, found.kind, found.data)
				}
				return true
			})
			if !read {
				err = errors.New("cannot read " + w.packs.path(pack.id) + condemnedSuffix)
			}
		}
	}
	if err = errors.Join(err, w.Flush()); err == nil {
		err = w.Sync()
	}
	w.packs.close() // an open file would keep its space
	for i := 0; i < len(packs) && err == nil; i++ {
		err = os.Remove(w.packs.path(packs[i].id) + condemnedSuffix)
		delete(w.scanned, packs[i].id)
	}
	return err
}

// pardon gives packs their plain names back, so that writers need not copy what they have.
func (w *sweep) pardon(packs []*scannedPack) (err error) {
	for _, pack := range packs {
		path := w.packs.path(pack.id)
		if failure := os.Rename(path+condemnedSuffix, path); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// compactIndex replaces the runs with one that has just the records which exist.
func (w *sweep) compactIndex() error {
	w.mutex.Lock()
	w.index.unload()
	w.index.load()
	// A run is written after its records, so a scan from now on finds all that these runs have.
	var old []run
	for _, r := range w.index.runs {
		old = append(old, run{name: r.name})
	}
	w.mutex.Unlock()
	if err := w.scan(); err != nil || len(old) == 0 && len(w.scanned) == 0 {
		return err
	}
	var entries []indexEntry
	for _, pack := range w.scanned {
		for _, r := range pack.records {
			entries = append(entries, indexEntry{keyOf(r.digest), r.location})
		}
	}
	removeOldDrafts(w.index.dir)
	return w.index.replace(old, newRun(entries))
}

// eachClone visits the clones by the plain path of each, with whether it has the condemned name.
func (w *sweep) eachClone(visit func(digest Digest, path string, condemned bool) error) error {
	dir := filepath.Join(w.dir, clonesDir)
	files, _ := os.ReadDir(dir) // most file systems have no clones
	for _, file := range files {
		name, condemned := strings.CutSuffix(file.Name(), condemnedSuffix)
		if digest, err := hex.DecodeString(name); err == nil && len(digest) == len(Digest{}) {
			if err := visit(Digest(digest), filepath.Join(dir, name), condemned); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func (w *sweep) condemnClones() error {
	return w.eachClone(func(digest Digest, path string, condemned bool) error {
		if condemned || w.live[digest] {
			return nil
		}
		return os.Rename(path, path+condemnedSuffix)
	})
}

func (w *sweep) deleteClones() error {
	removeOldDrafts(filepath.Join(w.dir, clonesDir))
	return w.eachClone(func(digest Digest, path string, condemned bool) error {
		if !condemned {
			return nil
		}
		if w.live[digest] {
			if err := os.Link(path+condemnedSuffix, path); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
			w.needsSync(path)
			if err := w.Sync(); err != nil {
				return err
			}
		}
		return os.Remove(path + condemnedSuffix)
	})
}

// removeOldDrafts clears away what a killed writer has left. A clone has its source's times, so the status change time counts.
func removeOldDrafts(dir string) {
	const abandoned = time.Hour
	drafts, _ := filepath.Glob(filepath.Join(dir, "*"+draftSuffix))
	for _, draft := range drafts {
		if stat, err := tree.StatAt(unix.AT_FDCWD, draft); err == nil && time.Since(time.Unix(0, stat.StatusChange)) > abandoned {
			_ = os.Remove(draft)
		}
	}
}
