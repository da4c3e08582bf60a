package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/text"
)

const (
	helperLookups = "time-lookups"
	helperSecond  = "time-second-run"
)

// benchLookups times what hiding costs a program that runs already, beside an overlay that hides nothing.
func benchLookups(u *user) error {
	files, err := u.copyGoSource(filepath.Join(u.project, "go"))
	if err == nil {
		err = u.sh("git add -A && git -c gc.autoDetach=false commit -qm more && find go >../names && sync")
	}
	if err != nil {
		return err
	}
	measure := func(title string, argv ...string) error {
		return compare(title, 15,
			contender{"a plain overlay", u.selfTimed(slices.Concat(u.bubblewrapCommand("--tmp-overlay"), argv)...)},
			contender{"escrow", u.selfTimed(withDenies(argv...)...)},
		)
	}
	if err := measure("Look up each name for the first time, for each 1,000 names", u.self, helperLookups, "../names"); err != nil {
		return err
	}
	return measure("A second git status of "+text.Count(files, "file"), u.self, helperSecond, "git", "status")
}

// selfTimed is a contender's trial that runs a command which prints its own time.
func (u *user) selfTimed(argv ...string) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		result, err := u.run(argv...)
		if err != nil {
			return 0, err
		}
		return time.ParseDuration(result.stdout)
	}
}

// timeLookups prints the time for each thousand of the names in the file args[0].
func timeLookups(args []string) error {
	list, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	names, start := strings.Split(strings.TrimSpace(string(list)), "\n"), time.Now()
	for _, name := range names {
		if _, err := os.Lstat(name); err != nil {
			return err
		}
	}
	fmt.Println(time.Since(start) * 1000 / time.Duration(len(names)))
	return nil
}

func timeSecondRun(argv []string) error {
	var start time.Time
	for range 2 {
		start = time.Now()
		if err := exec.Command(argv[0], argv[1:]...).Run(); err != nil {
			return err
		}
	}
	fmt.Println(time.Since(start))
	return nil
}
