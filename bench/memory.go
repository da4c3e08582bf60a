package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/escrow/escrow/internal/text"
)

func benchMemory(u *user) error {
	files := scaled(100_000)
	if err := u.peaks(text.Count(files, "new file"), "many", u.self, helperFiles, strconv.Itoa(files)); err != nil {
		return err
	}
	if err := wantFiles(filepath.Join(u.project, "many"), files); err != nil {
		return err
	}
	size := scaled(2_000_000_000)
	if err := u.peaks("one file of "+text.Size(int64(size)), "huge", "sh", "-c", fmt.Sprintf("head -c %d /dev/urandom >huge", size)); err != nil {
		return err
	}
	return u.sh(`[ $(wc -c <huge) -eq "$1" ]`, strconv.Itoa(size))
}

// peaks takes what a command writes from run to commit. A run's figure is the sum of its processes' peaks.
func (u *user) peaks(what, session string, command ...string) error {
	table := newTable("Peak memory with "+what, "\tresident\ttime")
	for _, args := range [][]string{append([]string{"run", "--"}, command...), {"status"}, {"diff"}, {"commit"}} {
		var result outcome
		orphans, err := peakOfOrphans(func() (err error) {
			result, err = u.run(append([]string{"escrow", args[0], "-s", session}, args[1:]...)...)
			return err
		})
		if err != nil {
			return errors.Join(err, table.Flush())
		}
		peak := result.state.SysUsage().(*syscall.Rusage).Maxrss * 1024
		if args[0] == "run" {
			peak, orphans = peak+orphans, 0 // the keeper
		}
		fmt.Fprintf(table, "escrow %s\t%s\t%.1f s\n", args[0], text.Size(peak), result.elapsed.Seconds())
		if orphans > 0 {
			fmt.Fprintf(table, "the collection after it\t%s\t\n", text.Size(orphans))
		}
	}
	return table.Flush()
}
