package workspace

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// Scratch is the files that the policy gives no history, such as caches. They take no step, and exist only in the stage.
type Scratch struct{ w *Workspace }

// Covers reports whether the policy makes path, which stat describes, scratch.
func (s Scratch) Covers(path string, stat tree.Stat) bool {
	verdict := s.w.Policy.Decide(policy.OpWrite, policy.Target{Path: path, Dir: stat.Type == tree.Dir})
	return verdict.Verb == policy.VerbScratch || verdict.Scratch
}

// IsOwnHistory reports whether path is a scratch file that starts as a stand-in, as a shell's history does.
func (s Scratch) IsOwnHistory(path string) bool {
	verdict := s.w.Policy.Decide(policy.OpWrite, policy.Target{Path: path})
	return verdict.Scratch && verdict.StandIn != ""
}

func (s Scratch) coversDir(dir string) bool { return s.Covers(dir, tree.Stat{Type: tree.Dir}) }

// WholeDirs returns a test for the directories in which everything is scratch, and
// in which no earlier policy has staged anything. The test is good until the ledger changes.
func (s Scratch) WholeDirs() func(dir string) bool {
	dirsWithTracks := func(onlyOutside bool) func() map[string]bool {
		return sync.OnceValue(func() map[string]bool {
			dirs := map[string]bool{}
			for path := range s.w.tracks(onlyOutside) {
				for dir := tree.Parent(path); !dirs[dir]; dir = tree.Parent(dir) {
					dirs[dir] = true
				}
			}
			return dirs
		})
	}
	anywhere, outside, root := dirsWithTracks(false), dirsWithTracks(true), s.w.Policy.Root
	return func(dir string) bool {
		if !s.w.Policy.AllScratch(dir) || s.w.Ledger.Tracks[dir] != nil {
			return false
		}
		if tree.Within(dir, root) || tree.Within(root, dir) {
			return !anywhere()[dir]
		}
		return !outside()[dir]
	}
}

// ScratchEntry is a scratch file, directory or deletion.
type ScratchEntry struct {
	Path string
	tree.Stat
}

// All lists the scratch entries at and below paths, parents first.
func (s Scratch) All(paths ...string) ([]ScratchEntry, error) { return s.list(paths, false) }

// Tops is All, but gives one entry for a directory that has nothing but scratch in it.
func (s Scratch) Tops(paths ...string) ([]ScratchEntry, error) { return s.list(paths, true) }

func (s Scratch) list(paths []string, topsOnly bool) (entries []ScratchEntry, err error) {
	w := s.w
	defer w.finish(&err)
	var mutex sync.Mutex
	isWholeDir := s.WholeDirs()
	visit := func(path string, stat tree.Stat) (enter bool) {
		if w.Ledger.Tracks[path] != nil || !s.Covers(path, stat) {
			return stat.Type == tree.Dir
		}
		isTop := stat.Type != tree.Dir || isWholeDir(path) && w.Manifest.Get(path) == nil
		if isTop || !topsOnly {
			mutex.Lock()
			defer mutex.Unlock()
			entries = append(entries, ScratchEntry{path, stat})
		}
		return !isTop || !topsOnly
	}
	for _, path := range paths {
		if err := w.walkFrom(path, visit); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b ScratchEntry) int { return tree.Compare(a.Path, b.Path) })
	return entries, nil
}

// PathsOf returns the path of each entry.
func PathsOf(entries []ScratchEntry) (paths []string) {
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	return paths
}

// Count returns how many scratch files there are, and where: for each topmost entry, the deepest path that has all its files.
func (s Scratch) Count() (places []string, files int, err error) {
	defer s.w.finish(&err)
	tops, err := s.Tops("/")
	var mutex sync.Mutex
	for _, top := range tops {
		place := ""
		err = errors.Join(err, s.w.walkFrom(top.Path, func(path string, stat tree.Stat) bool {
			if stat.Type == tree.Dir || !s.w.backend.showsHost() && looksLikeHosts(path, stat) || stat.Size == 0 && s.IsOwnHistory(path) {
				return stat.Type == tree.Dir
			}
			mutex.Lock()
			defer mutex.Unlock()
			files++
			place = cmp.Or(place, path)
			for !tree.Within(path, place) {
				place = tree.Parent(place)
			}
			return false
		}))
		if place != "" {
			places = append(places, place)
		}
	}
	return places, files, err
}

// looksLikeHosts reports whether a file in a copy still looks like the one that it was copied from.
func looksLikeHosts(path string, staged tree.Stat) bool {
	onHost, _ := tree.StatAt(unix.AT_FDCWD, path)
	return versions.Outline(onHost) == versions.Outline(staged)
}

// Drop makes the stage show the host's files in place of the scratch files at and below paths, and returns the topmost
// of those. Unless operation is 0, Restore brings them back once the ledger no longer counts the operation with that number.
func (s Scratch) Drop(paths []string, operation int) (tops []string, err error) {
	w := s.w
	defer w.finish(&err)
	dropped, err := s.Tops(paths...)
	tops = PathsOf(dropped)
	if err == nil && w.Stage.Live() {
		dropped, err = s.All(paths...) // a live stage has to lose them one by one
	}
	if err == nil {
		err = w.Stage.SetAside(operation, tops)
	}
	if err != nil {
		return nil, err
	}
	if w.Stage.Live() {
		err = w.backend.dropLiveScratch(PathsOf(dropped))
	}
	for _, entry := range dropped {
		s.removeEmptyParents(entry.Path)
	}
	return tops, err
}

// Restore brings back the scratch files of the discards that have been undone, or were never completed.
func (s Scratch) Restore() (err error) {
	w := s.w
	defer w.finish(&err)
	restored, err := w.Stage.BringBack(w.Ledger.Operations, s.coversDir)
	for _, path := range restored {
		noteOrphansAbove(w, path)
	}
	return err
}

// removeEmptyParents removes the directories that were made only for path. Empty, they would pass for changes.
func (s Scratch) removeEmptyParents(path string) {
	w := s.w
	for dir := tree.Parent(path); dir != "/" && w.Manifest.Get(dir) == nil; dir = tree.Parent(dir) {
		if onHost, err := w.Host.Stat(dir); err != nil || onHost.Type != tree.Absent || w.backend.removeEmptyDir(dir) != nil {
			return
		}
	}
}

// DropForNextPolicy removes from an idle stage what is scratch only by an agent's profile that
// next does not have. Under next, the agent's locks and caches would pass for changes.
func (s Scratch) DropForNextPolicy(next *policy.Policy) (err error) {
	w := s.w
	defer w.finish(&err)
	var mutex sync.Mutex
	var paths []string
	err = w.Stage.Walk("/", func(name []byte, stat tree.Stat) bool {
		target := policy.Target{Path: string(name), Dir: stat.Type == tree.Dir}
		was := w.Policy.Decide(policy.OpWrite, target)
		wasProfiles := was.Verb == policy.VerbScratch && was.Profile() != "" && w.Ledger.Tracks[target.Path] == nil
		if wasProfiles && next.Decide(policy.OpWrite, target).Verb != policy.VerbScratch {
			mutex.Lock()
			defer mutex.Unlock()
			paths = append(paths, target.Path)
		}
		return target.Dir && !w.Policy.AllScratch(target.Path)
	})
	if err != nil || len(paths) == 0 {
		return err
	}
	if _, err := s.Drop(paths, 0); err != nil {
		return err
	}
	// Drop leaves the directories in which something other than scratch could be.
	slices.SortFunc(paths, tree.Compare)
	for _, path := range slices.Backward(paths) {
		if w.Stage.Release(path) == nil {
			s.removeEmptyParents(path)
		}
	}
	return nil
}

// Tracks stores the chosen scratch entries at and below path, for a commit that names them. The tracks belong to no ledger.
func (s Scratch) Tracks(path string, chosen func(ScratchEntry) bool) (tracks []*ledger.Track, err error) {
	w := s.w
	entries, err := s.All(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, w.Ledger.Store.Flush(), w.Stage.Finish()) }()
	for _, entry := range entries {
		if !chosen(entry) {
			continue
		}
		track, err := s.trackOf(entry)
		if err != nil {
			return nil, err
		}
		tracks = append(tracks, track)
	}
	return tracks, nil
}

func (s Scratch) trackOf(entry ScratchEntry) (*ledger.Track, error) {
	w := s.w
	staged, err := w.Ledger.Store.Add(w.Stage.Files(), entry.Path, entry.Stat)
	if err != nil {
		return nil, err
	}
	onHost, err := w.Host.Stat(entry.Path)
	if err != nil {
		return nil, err
	}
	// No base was recorded, so a host file that is newer than the sandbox's copy is a conflict.
	copied := cmp.Or(w.Stage.Files().Born(entry.Path), entry.StatusChange)
	return &ledger.Track{
		Path: entry.Path, Class: ledger.Scratch,
		Risk:      w.Policy.Risk(policy.Target{Path: entry.Path, Dir: entry.Type == tree.Dir}),
		Base:      ledger.Base{Version: versions.Outline(onHost), Stamp: onHost.Stamp, Unsure: onHost.Type != tree.Dir && onHost.StatusChange >= copied},
		Revisions: []ledger.Revision{{Version: staged}},
	}, nil
}
