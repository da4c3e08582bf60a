// Package githide makes git, inside the sandbox, take a hidden or masked file
// for unchanged if it is tracked, and for ignored if it is not.
//
// [Marks.Apply] edits two of git's files in the sandbox's view. The index gets
// the skip-worktree bit on each hidden entry, and info/exclude gets a block that
// lists the hidden paths. [Marks.ForHost] takes both out again when a step is
// recorded, so they are no change, and never reach the host.
//
// The paths that have ever been marked are kept in the session's directory,
// because a mark can outlast the policy, and the keeper, that made it.
package githide

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

const fileName = "git-marks"

// Marks knows which marks are escrow's in one session. Only ForHost may be called from several goroutines.
type Marks struct {
	path string
	// marked gives, for each of git's files, the paths in the work tree that have been marked in it.
	marked func() map[string]map[string]bool
	// applied says, for each file, what was last asked of it and how it was then, so that most calls read nothing.
	applied map[string]application
}

type application struct {
	paths []string
	stamp tree.Stamp
}

// Open returns the Marks of a session's directory.
func Open(sessionDir string) *Marks {
	m := &Marks{path: filepath.Join(sessionDir, fileName), applied: map[string]application{}}
	m.marked = sync.OnceValue(m.load)
	return m
}

func (m *Marks) load() map[string]map[string]bool {
	marked := map[string]map[string]bool{}
	data, _ := os.ReadFile(m.path) // most sessions have none
	for fields := strings.Split(string(data), "\x00"); len(fields) >= 2; fields = fields[2:] {
		if marked[fields[0]] == nil {
			marked[fields[0]] = map[string]bool{}
		}
		marked[fields[0]][fields[1]] = true
	}
	return marked
}

// remember comes before the marks are written.
func (m *Marks) remember(file string, paths []string) error {
	marked := m.marked()
	if !slices.ContainsFunc(paths, func(path string) bool { return !marked[file][path] }) {
		return nil
	}
	if marked[file] == nil {
		marked[file] = map[string]bool{}
	}
	for _, path := range paths {
		marked[file][path] = true
	}
	var data []byte
	for file, paths := range marked {
		for path := range paths {
			data = append(data, file+"\x00"+path+"\x00"...)
		}
	}
	return wire.Replace(m.path, data)
}

// Repository is where the sandbox's git keeps the two files for one work tree.
type Repository struct{ GitDir, CommonDir string }

// Apply marks the hidden paths of each repository, which are relative to its work tree, and takes
// away the marks of what is no longer hidden. beforeWrite hears of each file that is about to be replaced.
func (m *Marks) Apply(view tree.View, hidden map[Repository][]string, beforeWrite func(path string)) (err error) {
	wanted := map[string][]string{}
	for file := range m.marked() {
		wanted[file] = nil
	}
	for repo, paths := range hidden {
		for _, file := range []string{tree.Join(repo.GitDir, "index"), tree.Join(repo.CommonDir, excludeFile)} {
			wanted[file] = append(wanted[file], paths...)
		}
	}
	for file, paths := range wanted {
		slices.Sort(paths)
		err = errors.Join(err, m.apply(editor{view, file, beforeWrite}, slices.Compact(paths)))
	}
	return err
}

func (m *Marks) apply(e editor, paths []string) error {
	stat, _ := e.view.Stat(e.path)
	if last, ok := m.applied[e.path]; ok && last.stamp == stat.Stamp && stat.Type == tree.File && slices.Equal(last.paths, paths) {
		return nil
	}
	old, err := tree.ReadFile(e.view, e.path, versions.MaxGitIndex)
	if err != nil && stat.Type != tree.Absent {
		return nil //nolint:nilerr // git cannot read it either
	}
	if marked := m.withMarks(e, old, paths); marked != nil {
		if err = m.remember(e.path, paths); err == nil {
			err = e.replace(stat, marked)
		}
		if errors.Is(err, fs.ErrExist) || tree.Unreadable(err) {
			return nil // a git is at work there, or the repository is gone or read-only
		}
		stat, _ = e.view.Stat(e.path)
		if err != nil {
			return err
		}
	}
	m.applied[e.path] = application{paths, stat.Stamp}
	return nil
}

// withMarks returns what one of git's files is to have in place of old, or nil.
func (m *Marks) withMarks(e editor, old []byte, paths []string) []byte {
	if !isIndex(e.path) {
		return withExcluded(e.path, old, paths)
	}
	whole := versions.WholeGitIndex(e.view, e.path, old)
	skip := m.clearing(e.path, whole)
	for _, path := range paths {
		skip[path] = true
	}
	return gitrepo.SetSkipped(whole, skip, hostIndex(e.path))
}

// clearing asks SetSkipped to clear every bit that escrow may have set in an index.
// A bit goes along when its entry or its repository is moved, so it is also known by the file's last name.
func (m *Marks) clearing(index string, data []byte) map[string]bool {
	skip, names := map[string]bool{}, map[string]bool{}
	for file, paths := range m.marked() {
		for path := range paths {
			if names[filepath.Base(path)] = true; file == index {
				skip[path] = false
			}
		}
	}
	for _, path := range gitrepo.Skipped(data) {
		if names[filepath.Base(path)] {
			skip[path] = false
		}
	}
	return skip
}

func hostIndex(path string) func() []byte {
	return func() []byte {
		data, _ := os.ReadFile(path) // the repository may be the sandbox's own
		return versions.WholeGitIndex(nil, path, data)
	}
}

func isIndex(path string) bool { return strings.HasSuffix(path, "/index") }

// ForHost returns the contents of a staged file without escrow's marks, or nil if it has none.
func (m *Marks) ForHost(staged tree.Reader, path string) []byte {
	if !isIndex(path) && !strings.HasSuffix(path, "/"+excludeFile) || len(m.marked()) == 0 {
		return nil
	}
	data, err := tree.ReadFile(staged, path, versions.MaxGitIndex)
	switch {
	case err != nil:
		return nil
	case isIndex(path):
		data = versions.WholeGitIndex(staged, path, data)
		return gitrepo.SetSkipped(data, m.clearing(path, data), hostIndex(path))
	}
	if rest := withoutBlock(data); !bytes.Equal(rest, data) {
		return rest
	}
	return nil
}

// editor replaces one of git's files in the sandbox's view.
type editor struct {
	view        tree.View
	path        string
	beforeWrite func(path string)
}

// replace takes git's own lock. The file keeps its time, by which git tells whether an index is older than the files in it.
func (e editor) replace(old tree.Stat, data []byte) error {
	dir, name := tree.Split(e.path)
	if old.Type == tree.Absent {
		old.Mode = 0o644
		if err := e.view.Create(dir, tree.Node{Type: tree.Dir, Mode: 0o755}); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	lock := e.path + ".lock"
	e.beforeWrite(e.path)
	if err := e.view.Create(lock, tree.FileOf(data, old.Mode, old.Modified)); errors.Is(err, fs.ErrExist) {
		return err
	} else if err != nil {
		return errors.Join(err, e.view.Remove(lock))
	}
	if now, _ := e.view.Stat(e.path); now.Stamp != old.Stamp {
		return errors.Join(fs.ErrExist, e.view.Remove(lock))
	}
	return e.view.Rename(lock, name)
}
