package commit

import (
	"cmp"
	"io"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/makefile"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// role is the part that a file plays in the project's build, as far as that can be told.
type role int

const (
	source  role = iota
	ignored      // by git: most such files are outputs, but a local configuration is not
	target       // of a makefile
)

// project answers questions about the project as a commit will leave it.
type project struct {
	*Plan
	written   map[string]*write
	makefiles map[string][]*makefile.Rules // those in and above each directory
	changes   func() hostChanges
}

func newProject(p *Plan) *project {
	pr := &project{Plan: p, written: make(map[string]*write, len(p.writes)), makefiles: map[string][]*makefile.Rules{}}
	for _, w := range p.writes {
		pr.written[w.path] = w
	}
	pr.changes = sync.OnceValue(pr.findChanges)
	return pr
}

func (p *project) roleOf(path string) role {
	switch {
	case !tree.Within(path, p.review.Root) || p.review.InRepository(path):
		return source
	case slices.ContainsFunc(p.makefilesFor(tree.Parent(path)), func(rules *makefile.Rules) bool { return rules.Builds(path, p.exists) }):
		return target
	case p.review.Ignored(path, false):
		return ignored
	}
	return source
}

func (p *project) makefilesFor(dir string) []*makefile.Rules {
	found, known := p.makefiles[dir]
	if known || !tree.Within(dir, p.review.Root) {
		return found
	}
	if dir != "/" {
		found = p.makefilesFor(tree.Parent(dir))
	}
	if rules := makefile.Read(dir, p.read); rules != nil {
		found = append(slices.Clip(found), rules)
	}
	p.makefiles[dir] = found
	return found
}

func (p *project) exists(path string) bool {
	if w := p.written[path]; w != nil {
		return w.after.Type != tree.Absent
	}
	stat, _ := p.review.Host.Stat(path)
	return stat.Type != tree.Absent
}

// read gives a text file of the project, or nil.
func (p *project) read(path string) (data []byte) {
	switch w := p.written[path]; {
	case !tree.Within(path, p.review.Root):
	case w != nil && w.data != nil:
		return w.data
	case w != nil && !w.onlyMode():
		if w.after.Type == tree.File && w.after.Size <= textdiff.MaxText {
			data, _ = p.review.Ledger.Contents.Bytes(w.after)
		}
	default:
		if file, _, err := p.review.Host.OpenFile(path); err == nil {
			defer file.Close()
			data, _ = io.ReadAll(io.LimitReader(file, textdiff.MaxText))
		}
	}
	return data
}

// hostChanges are modification times of the project's files that the commit leaves alone.
type hostChanges struct {
	edited, built int64 // of the newest source, and of the newest other file
	oldest        int64
}

func (p *project) findChanges() (changes hostChanges) {
	type file struct {
		path     string
		modified int64
	}
	var mutex sync.Mutex
	var files []file
	_ = p.review.Host.Walk(p.review.Root, func(name []byte, stat tree.Stat) bool { // what cannot be listed builds nothing
		path := string(name)
		if _, last := tree.Split(path); last == ".git" {
			return false
		}
		if w := p.written[path]; stat.Type == tree.File && (w == nil || w.onlyMode()) {
			mutex.Lock()
			defer mutex.Unlock()
			files = append(files, file{path, stat.Modified})
		}
		return true
	})
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.modified, a.modified) })
	for _, f := range files {
		if p.roleOf(f.path) == source {
			changes.edited = max(changes.edited, f.modified)
		} else {
			changes.built = max(changes.built, f.modified)
		}
		if changes.edited != 0 && changes.built != 0 {
			break
		}
	}
	if len(files) > 0 {
		changes.oldest = files[len(files)-1].modified
	}
	return changes
}

// withheld describes the files that the sandbox had after some step, and that the host is not getting.
type withheld struct {
	oldest  int64 // the earliest time among the host's versions of them, or 0
	missing bool  // the host has no version of one
}

// findWithheld looks at each of steps. A version may be left pending, discarded, taken
// back by a later step, or dropped for the host's.
func (p *project) findWithheld(steps []int) map[int]withheld {
	found := map[int]withheld{}
	tracks := slices.Clone(p.review.Tracks())
	for _, operation := range p.review.Ledger.OperationsSince(slices.Min(steps)) {
		tracks = append(tracks, operation.Taken()...)
	}
	for _, track := range tracks {
		if w := p.written[track.Path]; w != nil && !w.onlyMode() || track.Class != ledger.Project || p.review.InRepository(track.Path) {
			continue
		}
		for i, revision := range track.Revisions {
			onHost, stat, err := p.review.OnHost(track, revision.Version)
			if err != nil || onHost.SameContents(revision.Version) || !onHost.HasContents() && !revision.HasContents() {
				continue
			}
			for _, step := range steps {
				if track.CountUpTo(step) != i+1 {
					continue
				}
				w := found[step]
				if stat.Type == tree.Absent {
					w.missing = true
				} else if w.oldest == 0 || stat.Modified < w.oldest {
					w.oldest = stat.Modified
				}
				found[step] = w
			}
		}
	}
	return found
}
