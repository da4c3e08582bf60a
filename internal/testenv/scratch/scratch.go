// Package scratch gives the end-to-end tests and the benchmarks a fresh escrow
// binary, a directory to work in, and an ordinary user to be.
package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// ParentVar names the variable that chooses where an Area is made.
const ParentVar = "ESCROW_TEST_DIR"

// BinaryVar names the variable that gives an escrow to test, which then is not built.
const BinaryVar = "ESCROW_TEST_BINARY"

// areaVar tells a process that Run started it, and in which Area.
const areaVar = "ESCROW_TEST_AREA"

// The identity that root takes. It needs no account, and is not "nobody", which
// is how a user namespace shows every unmapped owner.
const (
	ordinaryID     = 54321
	secondaryGroup = 54322
)

// An Area is a directory whose bin holds escrow and a copy of this program.
type Area string

// Current returns the Area in which Run started this process, or "".
func Current() Area { return Area(os.Getenv(areaVar)) }

// Path returns a path in the Area.
func (a Area) Path(elements ...string) string {
	return filepath.Join(append([]string{string(a)}, elements...)...)
}

// Self is the copy of this program, which the ordinary user can run.
func (a Area) Self() string { return a.Path("bin", "self") }

// Create makes an Area and builds escrow from the module around the current
// directory. The caller removes it with RemoveAll.
func Create() (Area, error) {
	dir, err := makeDir()
	if err != nil {
		return "", err
	}
	area := Area(dir)
	if err := area.fill(); err != nil {
		return "", errors.Join(err, RemoveAll(dir))
	}
	return area, nil
}

// makeDir tries temporary directories last: escrow treats them as scratch, and
// real homes are elsewhere.
func makeDir() (dir string, err error) {
	parents := []string{"/home", os.TempDir()}
	if chosen := os.Getenv(ParentVar); chosen != "" {
		parents = []string{chosen}
	} else if cache, err := os.UserCacheDir(); err == nil && os.Geteuid() != 0 {
		parents[0] = cache
	}
	for _, parent := range parents {
		if dir, err = os.MkdirTemp(parent, "escrow-test-"); err == nil {
			return filepath.EvalSymlinks(dir)
		}
	}
	return "", fmt.Errorf("make a scratch directory (%s chooses where): %w", ParentVar, err)
}

func (a Area) fill() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(a.Path("bin"), 0o755), copyProgram(self, a.Self()), os.Chmod(string(a), 0o755)); err != nil {
		return err
	}
	if built := os.Getenv(BinaryVar); built != "" {
		return copyProgram(built, a.Path("bin", "escrow"))
	}
	build := exec.Command("go", "build", "-o", a.Path("bin", "escrow"), "github.com/escrow/escrow/cmd/escrow")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build escrow: %w\n%s", err, output)
	}
	return nil
}

func copyProgram(from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, program, 0o755)
}

// Run starts this program again in the Area, and returns its exit status. If
// the caller is root, the program runs as an ordinary user who owns the Area.
func (a Area) Run(args ...string) (int, error) {
	if os.Geteuid() != 0 {
		return a.RunAsCaller(args...)
	}
	err := filepath.WalkDir(string(a), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, ordinaryID, ordinaryID))
	})
	if err != nil {
		return 1, err
	}
	return a.run(&syscall.Credential{Uid: ordinaryID, Gid: ordinaryID, Groups: []uint32{secondaryGroup}}, args)
}

// RunAsCaller is Run without the change of user.
func (a Area) RunAsCaller(args ...string) (int, error) { return a.run(nil, args) }

func (a Area) run(user *syscall.Credential, args []string) (int, error) {
	path := filepath.SplitList(os.Getenv("PATH"))
	if os.Geteuid() == 0 {
		path = slices.DeleteFunc(path, closedToOthers)
	}
	path = append([]string{a.Path("bin")}, path...)

	cmd := exec.Command(a.Self(), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = string(a), os.Stdout, os.Stderr
	cmd.Env = append(cmd.Environ(), areaVar+"="+string(a), "HOME="+string(a), "PATH="+strings.Join(path, ":"))
	if user != nil {
		cmd.Env = append(cmd.Env, "TMPDIR=/tmp")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	// Ctrl-C or a hang-up ends the child, and leaves the caller to remove the Area.
	// Catching them also keeps the child from inheriting them as ignored, as under nohup.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGHUP)
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1), nil
	} else if err != nil {
		return 1, err
	}
	return 0, nil
}

func closedToOthers(dir string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || !filepath.IsAbs(dir) {
		return true
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return true
		}
	}
	return false
}

// RemoveAll also removes directories that their owner may not enter, such as
// the work directory of an overlay.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// NewHome furnishes a home directory and returns the whole environment of a
// user who lives there.
func NewHome(home string) ([]string, error) {
	const gitConfig = "[user]\n\tname = test\n\temail = test@example.com\n[init]\n\tdefaultBranch = main\n"
	if err := os.MkdirAll(home, 0o755); err != nil {
		return nil, err
	}
	config := filepath.Join(home, ".gitconfig")
	if _, err := os.Lstat(config); err != nil {
		if err := os.WriteFile(config, []byte(gitConfig), 0o644); err != nil {
			return nil, err
		}
	}
	return []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "TERM=xterm", "SHELL=/bin/sh",
		"GIT_CONFIG_NOSYSTEM=1", "GOPROXY=off", "GOTOOLCHAIN=local", "GOFLAGS=-buildvcs=false",
		"npm_config_offline=true", "npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false",
	}, nil
}
