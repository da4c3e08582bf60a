package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/escrow/escrow/internal/text"
)

// benchLandlock measures the landlock isolation, in which the keeper serves each call on a path.
func benchLandlock(u *user) error {
	namespaces := contender{"namespaces", u.timed("escrow", "run", "--isolation", "namespaces", "--", "true")}
	if err := compare("Start true in a small project", 100, namespaces, contender{"landlock", u.timed(inLandlock("small", "true")...)}); err != nil {
		return err
	}
	for _, part := range []func(*user) error{benchFirstStart, benchServedStatus, benchServedBuild} {
		if err := part(u); err != nil {
			return err
		}
	}
	return nil
}

func inLandlock(session string, argv ...string) []string {
	return append([]string{"escrow", "run", "-s", session, "--isolation", "landlock", "--"}, argv...)
}

// inProject returns the user in a new repository.
func (u *user) inProject(name string) (*user, error) {
	own := *u
	own.project = filepath.Join(u.home, name)
	return &own, u.sh(`git init -q "$1"`, own.project)
}

// benchFirstStart gives each trial a new session, and no cache of earlier searches.
func benchFirstStart(u *user) error {
	files := scaled(200_000)
	empty, err := u.inProject("empty")
	if err != nil {
		return err
	}
	full, err := u.inProject("full")
	if err == nil {
		err = full.sh(`echo node_modules >.gitignore; mkdir node_modules; cd node_modules
			for i in $(seq "$1"); do mkdir p$i; (cd p$i; touch $(seq -f %g.js 100)); done; sync`, fmt.Sprint(files/100))
	}
	if err != nil {
		return err
	}
	first := func(in *user) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			if err := in.sh("rm -rf ~/.local/state/escrow/cache"); err != nil {
				return 0, err
			}
			return in.timed(inLandlock(fmt.Sprint("first", time.Now().UnixNano()), "true")...)()
		}
	}
	return compare("A session's first start, in landlock", 31,
		contender{"an empty project", first(empty)}, contender{text.Count(files, "ignored file"), first(full)})
}

func benchServedStatus(u *user) error {
	in, err := u.inProject("tracked")
	if err != nil {
		return err
	}
	files, err := in.copyGoSource(filepath.Join(in.project, "src"))
	if err == nil {
		// After the pause no file is so new that git has to read it.
		err = in.sh("git add -A; git -c gc.auto=0 commit -qm all; sleep 1; git status; sync")
	}
	if err != nil {
		return err
	}
	return compare("git status with "+text.Count(files, "file"), 15,
		contender{"no sandbox", in.selfTimed(u.self, helperSecond, "git", "status")},
		contender{"landlock, inside a run", in.selfTimed(inLandlock("status", u.self, helperSecond, "git", "status")...)},
		contender{"landlock, with the run's start and end", in.timed(inLandlock("status", "git", "status")...)},
	)
}

func benchServedBuild(u *user) error {
	in, err := u.inProject("built")
	if err != nil {
		return err
	}
	return in.compareColdBuilds(contender{"landlock", in.coldBuild(nil, "--isolation", "landlock")})
}
