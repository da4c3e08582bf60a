package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// GitVar names the variable that holds the directory of a current git. A
// distribution's git is often too old for reftables or for hooks in the configuration.
const GitVar = "ESCROW_TEST_GIT"

// CurrentGit returns the directory to put first on PATH, or skips the test.
func CurrentGit(t testing.TB) string {
	t.Helper()
	dir := os.Getenv(GitVar)
	if dir == "" {
		Missing(t, GitVar+" does not name the directory of a current git, such as conda-forge's")
	}
	if _, err := exec.LookPath(filepath.Join(dir, "git")); err != nil || !filepath.IsAbs(dir) {
		t.Fatalf("%s is %q, which is not the absolute path of a directory with git in it", GitVar, dir)
	}
	return dir
}
