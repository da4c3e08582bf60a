package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/text"
)

// benchAgainst sets this build beside the one that -against names. Each trial has a project and a state directory of its own.
func benchAgainst(u *user) error {
	if *against == "" {
		return nil
	}
	source := filepath.Join(u.home, "source")
	files, err := u.copyGoSource(source)
	if err != nil {
		return err
	}
	if err := u.sh(fmt.Sprintf("head -c %d /dev/urandom >~/large", scaled(200_000_000))); err != nil {
		return err
	}
	trials := 0
	trial := func(program, prepare, timed string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			trials++
			const enter = `mkdir -p ~/trial$2/.git; cd ~/trial$2; export ESCROW_STATE_DIR=~/state$2; `
			args := []string{program, strconv.Itoa(trials)}
			if err := u.sh(strings.Join([]string{enter + `"$1" run --commit -- sh -c 'date >warm'`, prepare, "sync"}, "\n"), args...); err != nil {
				return 0, err
			}
			elapsed, err := u.timed(append([]string{"sh", "-ec", enter + timed, "sh"}, args...)...)()
			if err == nil {
				// A collection in the background must not slow the next trial.
				err = u.sh(enter+`sleep 0.1; flock "$ESCROW_STATE_DIR" find . "$ESCROW_STATE_DIR" -type f -size +20M -delete`, args...)
			}
			return elapsed, err
		}
	}
	const tree, large, small = `"$1" run -- cp -a ~/source .`, `"$1" run -- cp ~/large .`, `"$1" run -- sh -c 'date >a; date -u >b; id >c'`
	const commit = `"$1" commit --allow-risky`
	for _, c := range []struct {
		title          string
		rounds         int
		prepare, timed string
	}{
		{"Record " + text.Count(files, "new file"), 11, "", tree},
		{"Commit them", 11, tree, commit},
		{"Record a large file", 11, "", large},
		{"Record a line added to it", 11, large, `"$1" run -- sh -c 'echo line >>large'`},
		{"Commit it", 11, large, commit},
		{"Record three small files", 41, "", small},
		{"Commit them", 41, small, commit},
	} {
		err := compare(c.title, c.rounds, contender{"the other build", trial(*against, c.prepare, c.timed)}, contender{"this build", trial("escrow", c.prepare, c.timed)})
		if err != nil {
			return err
		}
	}
	return nil
}
