package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// coldCache is the build cache of a cold build, which is removed untimed after each trial.
func (u *user) coldCache() string { return filepath.Join(u.home, ".cache", "cold") }

func (u *user) goBuild() []string {
	return []string{"env", "CGO_ENABLED=0", "GOCACHE=" + u.coldCache(), "go", "build", "-buildvcs=false", "-o", u.coldCache() + "/app", "."}
}

// coldBuild is a trial that builds in a new session named build. check, unless nil, looks at that session afterwards.
func (u *user) coldBuild(check func() error, flags ...string) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		elapsed, err := u.timed(slices.Concat([]string{"escrow", "run", "-s", "build"}, flags, []string{"--"}, u.goBuild())...)()
		if err == nil && check != nil {
			err = check()
		}
		return elapsed, errors.Join(err, u.do("escrow", "discard", "-s", "build"), u.do("escrow", "prune"))
	}
}

// compareColdBuilds puts a Go program into the project, and compares the trials with a build outside.
func (u *user) compareColdBuilds(contenders ...contender) error {
	source := `package main; import _ "net/http"; func main() {}`
	if *quick {
		source = "package app"
	}
	if err := u.sh(`echo 'module app' >go.mod; echo "$1" >main.go`, source); err != nil {
		return err
	}
	native := contender{"no sandbox", func() (time.Duration, error) {
		elapsed, err := u.timed(u.goBuild()...)()
		return elapsed, errors.Join(err, os.RemoveAll(u.coldCache()))
	}}
	return compare("A cold go build of a program that imports net/http", 5, append([]contender{native}, contenders...)...)
}
