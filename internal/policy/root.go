package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
)

// The names under which a policy is found in a project.
const (
	FileName         = "escrow.toml"
	formworkFileName = "FORMWORK.toml"
)

// FindRoot returns the project: rootFlag, else the enclosing git work tree,
// else the nearest directory with a policy file, else cwd.
func FindRoot(cwd, home, rootFlag string) (string, error) {
	r := resolver{}
	return r.findRoot(r.resolve(cwd), r.resolve(home), rootFlag)
}

func (r resolver) findRoot(cwd, home, rootFlag string) (string, error) {
	if rootFlag != "" {
		root := r.resolve(absolute(cwd, rootFlag))
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			return "", fmt.Errorf("--root: %s is not a directory", rootFlag)
		}
		return root, nil
	}
	dirs := dirsUpToHome(cwd, home)
	for _, dir := range dirs {
		if exists(tree.Join(dir, ".git")) {
			return dir, nil
		}
	}
	for _, dir := range dirs {
		if policyFileIn(dir) != "" {
			return dir, nil
		}
	}
	return cwd, nil
}

// Escapes reports whether running with other as the root would lose denies of the project at root, which FindRoot returned.
func Escapes(root, other, home string) bool {
	hasIgnoreFile := func(dir string) bool {
		return slices.ContainsFunc(ignoreFiles, func(name string) bool { return exists(tree.Join(dir, name)) })
	}
	home = Resolve(home)
	if tree.Within(home, root) {
		return false
	}
	// Below the other root, only $ROOT changes its meaning.
	return policyFileIn(root) != "" || !tree.Within(root, other) && (isProject(root) || slices.ContainsFunc(dirsUpToHome(root, home), hasIgnoreFile))
}

// dirsUpToHome lists dir and its ancestors, stopping before the first that is or contains home.
func dirsUpToHome(dir, home string) (dirs []string) {
	for ; !tree.Within(home, dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

func isProject(dir string) bool { return exists(tree.Join(dir, ".git")) || policyFileIn(dir) != "" }

func policyFileIn(dir string) string {
	for _, name := range []string{FileName, formworkFileName} {
		if path := tree.Join(dir, name); mayExist(path) {
			return path
		}
	}
	return ""
}

// StateDir returns where escrow keeps its state. It need not exist.
func StateDir(environ []string) (string, error) {
	if dir := getenv(environ, "ESCROW_STATE_DIR"); dir != "" {
		dir, err := filepath.Abs(dir)
		return Resolve(dir), err
	}
	if dir := getenv(environ, "XDG_STATE_HOME"); strings.HasPrefix(dir, "/") {
		return Resolve(dir + "/escrow"), nil
	}
	if home := getenv(environ, "HOME"); strings.HasPrefix(home, "/") {
		return Resolve(home + "/.local/state/escrow"), nil
	}
	return "", hint.Wrap(errors.New("HOME is not set to an absolute path"), "set HOME, or ESCROW_STATE_DIR")
}

// MakeUserDir creates the directory of the user's own policy if the sandbox
// could otherwise create it on the host: only what exists can be protected.
func (p *Policy) MakeUserDir(environ []string) error {
	dir := Resolve(filepath.Dir(UserFile(p.Home, environ)))
	if p.Decide(OpWrite, Target{dir, true}).Source != sourceRisky {
		return nil
	}
	return os.MkdirAll(dir, 0o700)
}

// UserFile returns the path of the user's own policy. It need not exist.
func UserFile(home string, environ []string) string {
	return configHome(home, environ) + "/escrow/" + FileName
}

func configHome(home string, environ []string) string {
	if dir := getenv(environ, "XDG_CONFIG_HOME"); strings.HasPrefix(dir, "/") {
		return filepath.Clean(dir)
	}
	return tree.Join(home, ".config")
}

// LearnedFile returns the policy file that holds a project's accepted grants. It need not exist.
func LearnedFile(stateDir, root string) string {
	return filepath.Join(stateDir, "learned", digest([]byte(root))+".toml")
}
