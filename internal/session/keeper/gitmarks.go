package keeper

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/escrow/escrow/internal/githide"
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// markGitFiles tells a git that is about to start with argv which files to pass over. Without traps, argv is nil.
func (k *keeper) markGitFiles(argv []string) {
	hidden := k.hiddenInSearchRoots() // which may take a search, and so comes before the mutex
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.markHidden(hidden, argv)
}

func (k *keeper) markHidden(hidden, argv []string) {
	if k.steps.finished {
		return
	}
	view := k.workspace.Stage.View().ForkView()
	defer view.Forget()
	defer k.ignoreReads()()
	byRepository, around := map[githide.Repository][]string{}, map[string]workTree{}
	named, isNamed := namedWorkTree(argv)
	for _, path := range append(hidden, k.stagedStandIns(view)...) {
		trees := []workTree{workTreeAround(view, tree.Parent(path), around)}
		if isNamed && tree.Within(path, named.dir) {
			trees = append(trees, named)
		}
		for _, t := range trees {
			if t.dir != "" && k.isStagedDir(t.GitDir) && k.isStagedDir(t.CommonDir) && !tree.Within(path, t.CommonDir) {
				byRepository[t.Repository] = append(byRepository[t.Repository], strings.TrimPrefix(path, tree.Join(t.dir, "")))
			}
		}
	}
	k.report(k.workspace.GitMarks.Apply(view, byRepository, k.noteAdopted))
}

// standInCopies knows where the sandbox has put stand-ins that no recording has seen yet.
type standInCopies struct {
	// possible says that a stand-in has been read, or something moved, since paths was found.
	possible atomic.Bool
	paths    []string
}

// stagedStandIns lists the files with a secret's name and a placeholder that the sandbox has edited, moved or copied.
func (k *keeper) stagedStandIns(view tree.View) []string {
	if k.copies.possible.Swap(false) {
		k.copies.paths = k.findStandInNames()
	}
	paths := slices.Clone(k.copies.paths)
	for path, track := range k.workspace.Ledger.Tracks {
		if track.StandIn != "" {
			paths = append(paths, path)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		data, _ := tree.ReadFile(view, path, standin.MaxSize) // what cannot be read has no placeholder for git to find
		return !standin.HasPlaceholder(data)
	})
}

func (k *keeper) findStandInNames() (paths []string) {
	var mutex sync.Mutex
	rules, staged := k.judge.Policy(), k.workspace.Stage.Files().Fork()
	defer staged.Forget()
	_ = staged.Walk(rules.Root, func(name []byte, stat tree.Stat) (enter bool) { // nothing may be staged there
		path := string(name)
		if stat.Type == tree.File && rules.Decide(policy.OpRead, policy.Target{Path: path}).StandIn != "" {
			mutex.Lock()
			defer mutex.Unlock()
			paths = append(paths, path)
		}
		return stat.Type == tree.Dir && !policy.IsDependencyDir(filepath.Base(path))
	})
	return paths
}

func (k *keeper) isStagedDir(dir string) bool { return k.plan.Above(dir).Kind == plan.Stage }

// hiddenInSearchRoots lists the host's hidden and masked paths in the project, and wherever else the sandbox works.
func (k *keeper) hiddenInSearchRoots() []string {
	var paths []string
	for _, mount := range k.plan.Mounts {
		if mount.Kind == plan.Mask {
			paths = append(paths, mount.Path)
		}
	}
	watcher := k.host.watcher.Load()
	if k.plan.JudgesLookups() {
		watcher = k.watch() // nothing else has searched the project
	}
	if watcher != nil {
		paths = append(paths, watcher.Hidden()...)
	}
	rules := k.policy.Load()
	roots := rules.SearchRoots()
	paths = append(paths, rules.Exempt...)
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		if !slices.ContainsFunc(roots, func(root string) bool { return tree.Within(path, root) }) {
			return true
		}
		shown := k.show(path)
		return shown.Kind != mask.StandIn && shown.Kind != mask.Refused || shown.LeadsOn
	})
}

// workTree is a directory that git keeps. dir is empty if there is none.
type workTree struct {
	dir string
	githide.Repository
}

// workTreeAround finds the innermost repository that the sandbox has at or above dir.
func workTreeAround(view tree.View, dir string, known map[string]workTree) (found workTree) {
	found, isKnown := known[dir]
	if isKnown {
		return found
	}
	gitDir := tree.Join(dir, ".git")
	switch stat, _ := view.Stat(gitDir); {
	case stat.Type == tree.Dir:
		found = workTree{dir, githide.Repository{GitDir: gitDir, CommonDir: gitDir}}
	case stat.Type != tree.Absent:
		if repo, err := gitrepo.Open(dir); err == nil {
			found = workTree{dir, githide.Repository{GitDir: repo.GitDir, CommonDir: repo.CommonDir}}
		}
	case dir != "/":
		found = workTreeAround(view, tree.Parent(dir), known)
	}
	known[dir] = found
	return found
}

// namedWorkTree is for a git that is given both its directories, as an agent does for its own snapshots of the project.
func namedWorkTree(argv []string) (_ workTree, ok bool) {
	option := func(name string) string {
		for i, arg := range argv {
			if value, found := strings.CutPrefix(arg, name+"="); found {
				return filepath.Clean(value)
			} else if arg == name && i+1 < len(argv) {
				return filepath.Clean(argv[i+1])
			}
		}
		return ""
	}
	dir, gitDir := option("--work-tree"), option("--git-dir")
	return workTree{dir, githide.Repository{GitDir: gitDir, CommonDir: gitDir}}, filepath.IsAbs(dir) && filepath.IsAbs(gitDir)
}
