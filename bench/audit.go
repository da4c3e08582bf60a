package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/text"
)

func benchAudit(u *user) error {
	if err := benchAuditedBuild(u); err != nil {
		return err
	}
	return benchLogSearch(u)
}

func benchAuditedBuild(u *user) error {
	audited := func(level string) contender {
		return contender{"escrow --audit " + level, u.coldBuild(func() error {
			opens, err := u.run("escrow", "log", "-s", "build", "--kind", "file", "--grep", "/app/main.go")
			if err == nil && (opens.stdout != "") != (level == "full") {
				err = fmt.Errorf("--audit %s logged %q", level, opens.stdout)
			}
			return err
		}, "--audit", level)}
	}
	return u.compareColdBuilds(audited("changes"), audited("full"))
}

// writeEvents fills a log like that of a long build under --audit full, with a step for each 1,000 events.
func writeEvents(path string, count int) error {
	log, first := audit.Open(path, "search"), time.Now().UnixMicro()
	for i := range count {
		event := audit.Event{
			Span: first + int64(i/1000), PID: i % 9999, Process: "compile", Kind: audit.File, Op: audit.OpOpen,
			Target: fmt.Sprintf("/home/me/app/pkg%d/file%d.go", i%1000, i), Verdict: audit.Allowed, Rule: `mode = "subtractive"`,
		}
		if i%1000 == 7 {
			event.Verdict, event.Rule = audit.Denied, "deny:**/pkg7"
			if err := log.Number(event.Span, i/1000+1); err != nil {
				return err
			}
		}
		log.Record(event)
	}
	return log.Close()
}

func benchLogSearch(u *user) error {
	count, path := scaled(1_000_000), filepath.Join(u.home, ".local/state/escrow/sessions/search/audit.jsonl")
	if err := u.do("escrow", "run", "-s", "search", "--", "true"); err != nil {
		return err
	}
	if err := writeEvents(path, count); err != nil {
		return err
	}
	peaks := map[string]int64{}
	search := func(want int, argv ...string) contender {
		name := text.ShellJoin(slices.DeleteFunc(slices.Clone(argv), func(arg string) bool { return arg == path || arg == "--session=search" })...)
		return contender{name, func() (time.Duration, error) {
			if peaks[name] == 0 {
				if err := u.sh(`want=$1; shift; [ "$("$@" | wc -l)" -eq "$want" ]`, append([]string{strconv.Itoa(want)}, argv...)...); err != nil {
					return 0, err
				}
			}
			result, err := u.run(argv...)
			if err == nil {
				peaks[name] = max(peaks[name], result.state.SysUsage().(*syscall.Rusage).Maxrss*1024)
			}
			return result.elapsed, err
		}}
	}
	log := func(want int, flags ...string) contender {
		return search(want, append([]string{"escrow", "log", "--session=search"}, flags...)...)
	}
	few := []contender{search(count/1000, "grep", "-F", "pkg42/", path), log(count/1000, "--grep", "pkg42/"), log(count/1000, "--denied"), log(1000, "--step", "3")}
	all := []contender{search(count, "grep", "-F", "compile", path), log(count, "--grep", "compile"), log(count, "--grep", "compile", "--json")}
	events := text.Count(count, "event")
	if err := errors.Join(compare("Finding a thousandth of "+events, 7, few...), compare("Finding all of "+events, 3, all...)); err != nil {
		return err
	}
	table := newTable("Peak memory of those searches", "\tresident")
	for _, c := range slices.Concat(few[1:], all[1:]) {
		fmt.Fprintf(table, "%s\t%s\n", c.name, text.Size(peaks[c.name]))
	}
	return table.Flush()
}
