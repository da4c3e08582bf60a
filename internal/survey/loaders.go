package survey

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/elfloader"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
)

// addLoaders finds the dynamic loaders: Landlock asks for the right to execute
// a program's loader as well as the program.
func (s *surveyor) addLoaders() {
	loaders := []string{
		"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-linux.so.2", "/lib/ld-linux-armhf.so.3",
		"/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1",
	}
	for _, point := range s.points {
		if point.Facts&^plan.HardLinked == plan.Granted && s.policy.Decide(policy.OpExec, point.Target()).Verb == policy.VerbExec {
			if loader := loaderOf(point.Path); filepath.IsAbs(loader) && !slices.Contains(loaders, loader) {
				loaders = append(loaders, loader)
			}
		}
	}
	for _, loader := range loaders {
		// The name keeps an allowed program from passing off another one as its loader.
		if path, err := filepath.EvalSymlinks(loader); err == nil && isLoaderName(filepath.Base(path)) {
			if kind, err := kindAt(path); err == nil && kind == unix.DT_REG {
				s.points = append(s.points, plan.Point{Path: path, Facts: plan.Loader})
			}
		}
	}
}

func isLoaderName(name string) bool {
	glibc, _ := filepath.Match("ld*.so*", name)
	return glibc || name == "libc.so" // musl's loader is its C library.
}

// loaderOf returns a program's dynamic loader, or "".
func loaderOf(program string) string {
	file, err := os.OpenFile(program, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	return elfloader.Of(file)
}
