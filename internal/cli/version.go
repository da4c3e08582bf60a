package cli

import (
	"runtime"
	"runtime/debug"
)

// version is set by the linker in a release. Other builds have the one that Go derives from the repository.
var version string

func describeVersion() string {
	number := version
	if info, ok := debug.ReadBuildInfo(); ok && number == "" {
		number = info.Main.Version
	}
	return number + " " + runtime.GOOS + "/" + runtime.GOARCH
}
