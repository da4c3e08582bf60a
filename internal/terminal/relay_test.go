package terminal

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/screen"
)

func expectStatus(s *screen.Screen, status string) {
	s.Expect(screen.Prompt)
	s.Enter(`echo "status=$?"`)
	s.Expect("status=" + status + "\r\n")
	s.Expect(screen.Prompt)
}

func expectFile(s *screen.Screen, dir, name string) {
	s.Until("the file "+name, func() bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

func TestCommandGetsItsOwnTerminalWithTheUsersModes(t *testing.T) {
	s, _ := shell(t)
	// dash, unlike bash, never repairs the modes that a command leaves.
	s.Enter(`stty erase ^H; sh -c 'launch sh -c "stty -g >in; tty >name; stty raw"; stty -g >after'`)
	s.Expect(screen.Prompt)
	s.Enter(`stty -g | cmp - in && cmp in after && [ "$(tty)" != "$(cat name)" ] && grep -q /dev/ name`)
	expectStatus(s, "0")
}

func TestExitStatus(t *testing.T) {
	s, dir := shell(t)
	if err := os.WriteFile(filepath.Join(dir, "script"), []byte("exit $1\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for command, status := range map[string]string{
		"sh -c 'exit 7'": "7", "sh -c 'kill -9 $$'": "137", "./missing": "127", "/dev/null": "126", "./script 9": "9",
	} {
		s.Enter("launch " + command)
		expectStatus(s, status)
	}
	if got := strings.Count(s.Output(), "escrow: "); got != 2 {
		t.Errorf("%d messages, want 2:\n%s", got, s.Output())
	}
}

func TestCtrlCLetsCleanUpFinish(t *testing.T) {
	for name, suffix := range map[string]string{"on the terminal": "", "redirected": " </dev/null"} {
		t.Run(name, func(t *testing.T) {
			s, _ := shell(t)
			s.Enter(`launch sh -c 'trap "sleep 0.1; echo cle\aned; exit 3" INT; echo re\ady; while :; do sleep 0.1; done'` + suffix)
			s.Expect("ready\r\n")
			s.Type(screen.CtrlC)
			s.Expect("cleaned\r\n")
			expectStatus(s, "3")
		})
	}
}

func TestCtrlZAndFg(t *testing.T) {
	const command = `launch sh -c "echo re\ady; until [ -e go ]; do :; done; head -n1 </dev/tty | sed s/^/got:/"`
	for name, line := range map[string]string{
		"on the terminal": command,
		"in a pipeline":   command + " | cat",
		"under a script":  "sh -c '" + command + "; true'",
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := shell(t)
			s.Enter(line)
			s.Expect("ready")
			s.Type(screen.CtrlZ)
			s.Expect("Stopped")
			s.Expect(screen.Prompt)
			s.Enter("touch go; fg")
			s.Expect("/dev/tty")
			s.Type("one" + screen.Enter)
			s.Expect("got:one")
			expectStatus(s, "0")
		})
	}
}

func TestStoppedJobCanBeKilled(t *testing.T) {
	s, _ := shell(t)
	s.Enter(`set -b; launch sh -c 'echo re\ady; exec cat'`)
	s.Expect("ready")
	s.Type(screen.CtrlZ)
	s.Expect("Stopped")
	s.Enter("kill %1")
	s.Expect("Exit 143")
}

func TestResize(t *testing.T) {
	s, _ := shell(t)
	s.Enter(`launch sh -c 'trap "stty size; exit" WINCH; stty size; while :; do sleep 0.05; done'`)
	s.Expect("24 80")
	s.Resize(50, 132)
	s.Expect("50 132")
}

func TestPagerOnEitherSide(t *testing.T) {
	testenv.Need(t, "less")
	for name, line := range map[string]string{
		"after":  `launch sh -c 'seq 1000; until [ -e done ]; do sleep 0.05; done' | (less; touch done)`,
		"inside": `seq 1000 | launch less`,
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := shell(t)
			s.Enter(line)
			s.Expect("23\r\n")
			s.Type(" ")
			s.Expect("46\r\n")
			s.Type("q")
			expectStatus(s, "0")
		})
	}
}

func TestBackgroundJobLeavesTheTerminalAloneUntilItReads(t *testing.T) {
	s, _ := shell(t)
	s.Enter(`set -b; launch sh -c 'echo re\ady; until [ -e go ]; do sleep 0.05; done; read line; echo "got:$line"' &`)
	s.Expect("ready\r\n")
	s.Enter(`echo "the shell's $((6*7))"; touch go`)
	s.Expect("the shell's 42")
	s.Expect("Stopped")
	s.Enter("fg")
	s.Expect("$line")
	s.Type("mine\r")
	s.Expect("got:mine")
	expectStatus(s, "0")
}

func TestAllOutputIsShownAndBackgroundProcessesSurvive(t *testing.T) {
	s, dir := shell(t)
	s.Enter(`launch sh -c '(until [ -e go ]; do sleep 0.05; done; touch survived) & echo be\gin; seq 50000'`)
	s.Expect("begin\r\n")
	if got := strings.Count(s.Expect(screen.Prompt), "\r\n"); got != 50000 {
		t.Errorf("%d lines were shown, want 50000", got)
	}
	s.Enter("touch go")
	expectFile(s, dir, "survived")
}

func TestEndlessOutputDoesNotHoldUpTheExit(t *testing.T) {
	s, _ := shell(t)
	s.Enter(`launch sh -c 'yes & exit 4'`)
	expectStatus(s, "4")
}

func TestLosingTheTerminalEndsInput(t *testing.T) {
	s, dir := shell(t)
	s.Enter(`launch sh -c 'trap "" HUP; echo re\ady; cat; touch ended'`)
	s.Expect("ready")
	s.HangUp()
	expectFile(s, dir, "ended")
}
