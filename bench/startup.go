package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/escrow/escrow/internal/text"
)

func benchStartup(u *user) error {
	bubblewrap, err := u.bubblewrap()
	if err != nil {
		return err
	}
	keeping, err := u.keepingBubblewrap()
	if err != nil {
		return err
	}
	return u.during([]string{"escrow", "run", "-s", "live", "--", "sh", "-c", "echo ready; cat"}, func(int) error {
		err := compare("Start true in a small project", 300,
			bubblewrap,
			contender{"escrow", u.timed("escrow", "run", "--", "true")},
			contender{"escrow, joining a live session", u.timed("escrow", "run", "-s", "live", "--", "true")},
			contender{"no sandbox", u.timed("true")},
		)
		if err == nil {
			// Apart, since its unmount syncs the disk under whatever runs next.
			err = compare("The same beside an overlay on the disk", 300, keeping, contender{"escrow", u.timed("escrow", "run", "--", "true")})
		}
		if err == nil {
			err = comparePeers(u)
		}
		if err != nil {
			return err
		}
		return measureIdle(u)
	})
}

func comparePeers(u *user) error {
	var contenders []contender
	if launcher, err := exec.LookPath("codex"); err == nil {
		// npm's launcher is a Node script, and most of the time is Node's.
		launcher, _ = filepath.EvalSymlinks(launcher)
		for _, packages := range []string{"../../..", "../../node_modules/@openai"} {
			if found, _ := filepath.Glob(filepath.Join(launcher, packages, "codex-linux-*/vendor/*/bin/codex")); len(found) > 0 {
				contenders = append(contenders, contender{"Codex's sandbox, its own binary", u.timed(found[0], "sandbox", "true")})
			}
		}
		contenders = append(contenders, contender{"Codex's sandbox, as installed", u.timed("codex", "sandbox", "true")})
	}
	if _, err := exec.LookPath("srt"); err == nil {
		contenders = append(contenders, contender{"sandbox-runtime", u.timed("srt", "true")})
	}
	if len(contenders) == 0 {
		fmt.Println("\nNeither codex nor srt is on PATH: install @openai/codex and @anthropic-ai/sandbox-runtime from npm to compare them")
		return nil
	}
	return compare("Start true beside other sandboxes for agents", 40, append(contenders, contender{"escrow", u.timed("escrow", "run", "--", "true")})...)
}

func measureIdle(u *user) error {
	return u.during([]string{"escrow", "run", "--", "sh", "-c", "echo ready; cat"}, func(pid int) error {
		rest := time.Duration(scaled(10_000)) * time.Millisecond
		time.Sleep(rest / 10)
		before := usageOf(pid)
		time.Sleep(rest)
		after := usageOf(pid)
		table := newTable(fmt.Sprint("An idle sandbox for ", rest), "\tCPU time\tresident")
		fmt.Fprintf(table, "escrow's processes\t%.2f ms\t%s\n", ms(after.cpu-before.cpu), text.Size(after.resident))
		return table.Flush()
	})
}

// benchGrowth looks for what else a start or an exit might wait for.
func benchGrowth(u *user) error {
	files, sessions, dirty := scaled(100_000), scaled(500), scaled(800_000_000)
	crowded, err := newUser(filepath.Join(u.home, "crowded"), u.self)
	if err != nil {
		return err
	}
	if u, err = newUser(filepath.Join(u.home, "plain"), u.self); err != nil {
		return err
	}
	err = crowded.sh(`(cd; "$1" `+helperFiles+` "$2"; for i in $(seq 200); do mkdir folder$i; done)
		for i in $(seq "$3"); do escrow run -s old$i -- touch file; done; sync`, u.self, strconv.Itoa(files), strconv.Itoa(sessions))
	if err != nil {
		return err
	}
	err = compare("Start true", 300,
		contender{"in a new home", u.timed("escrow", "run", "--", "true")},
		contender{"among " + text.Count(files, "file") + " and " + text.Count(sessions, "old session"), crowded.timed("escrow", "run", "--", "true")},
	)
	if err != nil {
		return err
	}
	after := func(script string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			if err := u.sh(script); err != nil {
				return 0, err
			}
			return u.timed("escrow", "run", "--", "sh", "-c", "echo more >>file")()
		}
	}
	return compare("Run a command that changes a file", 9,
		contender{"on a quiet disk", after("rm -f ../../unrelated; sync")},
		contender{"with " + text.Size(int64(dirty)) + " of other writes unsaved", after(fmt.Sprintf("rm -f ../../unrelated; sync; head -c %d /dev/zero >../../unrelated", dirty))},
	)
}

// bubblewrap starts true with every namespace and an overlay on the home. Its
// upper layer is in memory, so that it never pays for syncing the disk.
func (u *user) bubblewrap() (contender, error) {
	return u.bubblewrapWith("bubblewrap", "--tmp-overlay")
}

// keepingBubblewrap has its upper layer on the disk, so that changes outlive it, as they do escrow.
func (u *user) keepingBubblewrap() (contender, error) {
	upper, work := u.home+"-upper", u.home+"-work"
	if err := u.do("mkdir", upper, work); err != nil {
		return contender{}, err
	}
	return u.bubblewrapWith("bubblewrap, keeping changes", "--overlay", upper, work)
}

func (u *user) bubblewrapWith(name string, overlay ...string) (contender, error) {
	trial := u.timed(append(u.bubblewrapCommand(overlay...), "true")...)
	if _, err := trial(); err != nil {
		return contender{}, fmt.Errorf("this comparison needs bubblewrap 0.11 or later: %w", err)
	}
	return contender{name, trial}, nil
}

// bubblewrapCommand is what goes before a command that is to run in the project.
func (u *user) bubblewrapCommand(overlay ...string) []string {
	return slices.Concat(
		[]string{"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--overlay-src", u.home},
		overlay, []string{u.home, "--chdir", u.project})
}
