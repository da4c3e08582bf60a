package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/screen"
)

// The commands here spell their output with a backslash, so that it differs from
// their own echo.

// expectQuestion waits until escrow has discarded the pending input, which it does
// between querying the terminal and printing its question.
func expectQuestion(s *screen.Screen) {
	const query = "\x1b[5n"
	s.Expect(query)
	s.Until("the question", func() bool { return !strings.HasSuffix(s.Output(), query) })
}

func atTerminal(t *testing.T) (*harness.Machine, *screen.Screen) {
	t.Helper()
	t.Parallel()
	m := harness.New(t)
	return m, m.Shell()
}

func expectExit(s *screen.Screen, status string) {
	s.Expect(screen.Prompt)
	s.Enter(`echo "status=$?"`)
	s.Expect("status=" + status + "\r\n")
	s.Expect(screen.Prompt)
}

func TestTerminalIsTheSandboxsOwn(t *testing.T) {
	_, s := atTerminal(t)
	s.Enter(`export host=$(stat -Lc %d:%i /dev/stdin)`)
	s.Expect(screen.Prompt)
	s.Enter(`escrow run -- sh -ec 'test -c "$(tty)"; echo t\ty >/dev/tty; echo na\me >/dev/stderr; test "$(stat -Lc %d:%i /dev/stdin)" != "$host"'`)
	s.Expect("tty\r\nname\r\n")
	expectExit(s, "0")
}

func TestTerminalExitStatus(t *testing.T) {
	_, s := atTerminal(t)
	for command, status := range map[string]string{"sh -c 'exit 7'": "7", "sh -c 'kill $$'": "143", "no-such-program": "127", "/etc/passwd": "126"} {
		s.Enter("escrow run -- " + command)
		expectExit(s, status)
	}
}

func TestTerminalCtrlC(t *testing.T) {
	_, s := atTerminal(t)
	for _, redirection := range []string{"", " </dev/null"} {
		s.Enter(`escrow run -- sh -c 'trap "sleep 0.2; echo cle\aned; exit 3" INT; echo re\ady; while :; do sleep 0.1; done'` + redirection)
		s.Expect("ready\r\n")
		s.Type(screen.CtrlC)
		s.Expect("cleaned\r\n")
		expectExit(s, "3")
	}
}

func TestTerminalCtrlZAndResize(t *testing.T) {
	_, s := atTerminal(t)
	s.Enter(`escrow run -- sh -c 'echo re\ady; read line; echo "$line at $(stty size)"; trap "stty size; exit" WINCH; echo ag\ain; while :; do sleep 0.05; done'`)
	s.Expect("ready\r\n")
	s.Type(screen.CtrlZ)
	s.Expect("Stopped")
	s.Expect(screen.Prompt)
	s.Resize(30, 100)
	s.Enter("fg")
	s.Expect("done'")
	s.Type("back" + screen.Enter)
	s.Expect("back at 30 100\r\nagain")
	s.Resize(50, 132)
	s.Expect("50 132")
	expectExit(s, "0")
}

func TestTerminalPipelines(t *testing.T) {
	testenv.Need(t, "less")
	_, s := atTerminal(t)
	for _, line := range []string{"seq 1000 | escrow run -q -- less", "escrow run -q -- seq 1000 | less"} {
		s.Enter(line)
		s.Expect("23\r\n")
		s.Type(" ")
		s.Expect("46\r\n")
		s.Type("q")
		expectExit(s, "0")
	}
}

func TestTerminalBackgroundRunAsksNothing(t *testing.T) {
	m, s := atTerminal(t)
	s.Enter(`escrow run -- touch made & wait $!`)
	expectExit(s, "0")
	m.Escrow("commit").Want(0)
	if !m.Exists("made") {
		t.Error("the change was not kept")
	}
}

func TestTerminalVim(t *testing.T) {
	testenv.Need(t, "vim")
	m, s := atTerminal(t)
	m.Write("notes", "first line\n")
	s.Enter("escrow run -- vim -u NONE -i NONE -N notes")
	s.Expect("first line")
	s.Type(screen.CtrlZ)
	s.Expect("Stopped")
	s.Expect(screen.Prompt)
	s.Enter("fg")
	s.Expect("first line")
	s.Type("osecond line" + screen.Escape + ":wq" + screen.Enter)
	expectQuestion(s)
	if got := m.Read("notes"); got != "first line\n" {
		t.Fatalf("before the commit the host has %q", got)
	}
	s.Type("c" + screen.Enter)
	expectExit(s, "0")
	if got := m.Read("notes"); got != "first line\nsecond line\n" {
		t.Errorf("after the commit the host has %q", got)
	}
}

func TestTerminalInteractiveBash(t *testing.T) {
	m, s := atTerminal(t)
	const prompt = "inside> "
	s.Enter(`PS1='ins''ide> ' escrow run -- bash --norc`)
	if before := s.Expect(prompt); strings.Contains(before, "job control") {
		t.Fatalf("bash complains: %q", before)
	}
	s.Enter(`sh -c 'echo re\ady; exec cat'`)
	s.Expect("ready\r\n")
	s.Type(screen.CtrlZ)
	s.Expect("Stopped")
	s.Expect(prompt)
	s.Enter("fg; echo staged >file")
	s.Expect("exec cat'")
	s.Type("typed" + screen.Enter)
	s.Expect("typed\r\ntyped\r\n")
	s.Type(screen.CtrlD)
	s.Expect(prompt)
	s.Enter("exit 4")
	expectQuestion(s)
	s.Type(screen.Escape)
	expectExit(s, "4")
	if m.Exists("file") {
		t.Error("Esc committed the change")
	}
	m.Inside("cat file").Want(0).WantStdout("staged\n")
}

func TestTerminalOutputCannotAnswerTheQuestion(t *testing.T) {
	m, s := atTerminal(t)
	s.Answer("\x1b[c", "\x1b[?62;4c")
	s.Answer("\x05", "c\r") // an answerback message, which is plain text
	s.Enter(`printf '\5'; read line; echo "naive:$line"`)
	s.Expect("naive:c")
	s.Expect(screen.Prompt)

	s.Enter(`escrow run -- sh -c 'touch planted; stty -echo; printf "\33[c\5\5\5\33]0;"'`)
	expectQuestion(s)
	s.Type("\x1b[?62;4c\x1b]lc\r\x1b\\") // replies that come late
	s.Type("k" + screen.Enter)
	expectExit(s, "0")
	if m.Exists("planted") {
		t.Error("the command committed its own change")
	}
	m.Inside("test -e planted").Want(0)
}
