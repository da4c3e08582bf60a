package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// IsolationVar names the variable that says what every escrow that the tests start finds missing:
//
//	landlock  user namespaces, as in Docker
//	traced    the seccomp listener, as in WSL2
//	copy      both
const IsolationVar = "ESCROW_TEST_ISOLATION"

// likeDockerOption returns the option with which likedocker is to stand in for escrow, and whether it is to.
func likeDockerOption() (option string, standsIn bool) {
	option, standsIn = map[string]string{"landlock": "", "traced": "-wsl", "copy": "-listener"}[os.Getenv(IsolationVar)]
	return option, standsIn
}

// InLandlock reports whether the tests' sandboxes have to do without user namespaces.
func InLandlock() bool { return os.Getenv(IsolationVar) == "landlock" || InCopy() }

// InCopy reports whether the tests' sandboxes work in a copy, and not at the real paths.
func InCopy() bool { return os.Getenv(IsolationVar) == "copy" }

// Isolation names the one that the tests' sandboxes get.
func Isolation() string {
	if InLandlock() {
		return host.Landlock
	}
	return host.Namespaces
}

// HasMaskLayer reports whether the tests' sandboxes judge each name as it is looked up: by a mask layer, or because the keeper serves it.
func HasMaskLayer() bool { return !InCopy() && (InLandlock() || host.WhyNoMaskLayer() == nil) }

// newHome is scratch.NewHome, and passes on the variables that make escrow do with less than the kernel has.
func newHome(home string) ([]string, error) {
	env, err := scratch.NewHome(home)
	for _, name := range []string{"ESCROW_LANDLOCK_ABI", "ESCROW_NO_MASK_LAYER"} {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env, err
}

// Either chooses what to expect by InCopy.
func Either[T any](inNamespaces, inCopy T) T {
	if InCopy() {
		return inCopy
	}
	return inNamespaces
}

// ByIsolation chooses what to expect by InLandlock.
func ByIsolation[T any](inNamespaces, inLandlock T) T {
	if InLandlock() {
		return inLandlock
	}
	return inNamespaces
}

// Hidden is what a program says of a denied file in the project. Scripts have it as $HIDDEN.
func Hidden() string { return Either("Permission denied", "No such file or directory") }

// ReadOnly is what a program says of a host file that it may not change.
func ReadOnly() string { return Either("Read-only file system", "Permission denied") }

// NeedRealPaths skips a test that cannot apply in a copy, and says why.
func NeedRealPaths(t testing.TB, why string) {
	t.Helper()
	if InCopy() {
		t.Skip("not in a copy: " + why)
	}
}

// NeedCopy skips a test that applies only in a copy, and says why.
func NeedCopy(t testing.TB, why string) {
	t.Helper()
	if !InCopy() {
		t.Skip("only in a copy: " + why)
	}
}

// NeedNamespaces skips a test that cannot apply in the landlock isolation, and says why.
func NeedNamespaces(t testing.TB, why string) {
	t.Helper()
	if InLandlock() {
		t.Skip("not in the landlock isolation: " + why)
	}
}

// RealEscrow is the program itself, whatever IsolationVar says.
func RealEscrow() string {
	if _, standsIn := likeDockerOption(); standsIn {
		return scratch.Current().Path("real", "escrow")
	}
	return scratch.Current().Path("bin", "escrow")
}

// LikeDocker returns a Command that finds user namespaces denied. See the program of that name.
func (m *Machine) LikeDocker(args ...string) *exec.Cmd { return m.Command("likedocker", args...) }

// addLikeDocker builds that program and, if IsolationVar asks for it, puts it in escrow's place.
func addLikeDocker(area scratch.Area) error {
	option, standsIn := likeDockerOption()
	if value := os.Getenv(IsolationVar); value != "" && value != "namespaces" && !standsIn {
		return fmt.Errorf("%s is %q, and not namespaces, landlock, traced or copy", IsolationVar, value)
	} else if runtime.GOOS != "linux" {
		return nil
	}
	program, escrow := area.Path("bin", "likedocker"), area.Path("bin", "escrow")
	build := exec.Command("go", "build", "-ldflags=-X main.option="+option, "-o", program, "github.com/escrow/escrow/e2e/harness/likedocker")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build likedocker: %w\n%s", err, output)
	} else if !standsIn {
		return nil
	}
	return errors.Join(os.Mkdir(area.Path("real"), 0o755), os.Rename(escrow, area.Path("real", "escrow")), os.Link(program, escrow))
}
