package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/escrow/escrow/internal/text"
)

// benchCopy measures the landlock isolation, whose cost grows with the project.
func benchCopy(u *user) error {
	landlock := func(argv ...string) func() (time.Duration, error) {
		return u.timed(append([]string{"escrow", "run", "-s", "copy", "--isolation", "landlock", "--"}, argv...)...)
	}
	namespaces := contender{"namespaces", u.timed("escrow", "run", "--isolation", "namespaces", "--", "true")}
	if err := compare("Start true in a small project", 100, namespaces, contender{"landlock", landlock("true")}); err != nil {
		return err
	}
	files, err := u.copyGoSource(filepath.Join(u.project, "src"))
	if err != nil {
		return err
	}
	after := func(script string, trial func() (time.Duration, error)) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			if err := u.sh(script); err != nil {
				return 0, err
			}
			return trial()
		}
	}
	err = compare("Start true in a project of "+text.Count(files, "file"), 5,
		contender{"cp -a", after("rm -rf ../copied", u.timed("cp", "-a", "--reflink=auto", "src", "../copied"))},
		contender{"landlock, the first run", after("rm -rf ../copied; escrow prune", landlock("true"))},
		contender{"landlock, a later run", landlock("true")},
		contender{"landlock, after the host changed a file", after("date >>changed", landlock("true"))},
	)
	if err != nil {
		return err
	}
	touch := fmt.Sprintf("touch $TMPDIR/f; seq %d | sed s,.*,$TMPDIR/f, | xargs chmod 600", scaled(20_000))
	return compare(fmt.Sprint("Change a mode ", scaled(20_000), " times, which the keeper does for the command"), 5,
		contender{"no sandbox", u.timed("env", "TMPDIR="+u.home, "sh", "-ec", touch)},
		contender{"landlock", landlock("sh", "-ec", touch)},
	)
}
