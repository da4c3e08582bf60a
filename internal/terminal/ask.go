package terminal

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// ErrCancelled is an answer of Esc, Ctrl-C or the end of input.
var ErrCancelled = errors.New("cancelled")

// resetModes undoes what a program may have left on. A full reset would also
// clear the screen.
const resetModes = "" +
	"\x18\x1b\\" + // an unfinished sequence
	"\x1b<\x1b F" + // VT52 mode, 8-bit replies
	"\x1b7\x1b[<99u\x1b[?1049h\x1b[?1049l" + // the alternate screen, which has its own keyboard stack
	"\x1b7\x1b[r\x1b[<99u\x1b[=0u\x1b[>4m\x1b8" + // margins, keyboard protocols; these can move the cursor
	"\x1b[?1l\x1b>\x1b[?9001l" + // application keys, Windows input mode
	"\x1b[?9l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1005l\x1b[?1006l\x1b[?1015l\x1b[?1016l" + // mouse
	"\x1b[?1004l\x1b[?2004l\x1b[?2031l\x1b[?2048l" + // focus, paste, theme and size reports
	"\x1b[?2026l\x1b[4l\x1b[?7h\x1b[?25h" + // held output, insertion, wrapping, cursor
	"\x1b(B\x0f\x1b[0m" // character set, attributes

// A terminal answers in order, so this query's answer follows all earlier ones.
const (
	statusQuery  = "\x1b[5n"
	statusAnswer = "\x1b[0n"
)

const (
	answerWait   = 250 * time.Millisecond // for a terminal that does not answer
	quietWait    = 30 * time.Millisecond  // the answer may have been to the sandbox's own query
	maxDrain     = 2 * time.Second
	escapeWait   = 100 * time.Millisecond // tells the Esc key from a sequence
	sequenceWait = 2 * time.Second        // gives up on a sequence that never ends

	maxAnswer = 1024
)

func understandsEscapes() bool { return os.Getenv("TERM") != "dumb" }

// Reset makes the terminal readable again after a command that may have left it
// on the alternate screen or in another character set. Ask does so too, but too
// late for what is printed before the question.
func Reset() {
	user, err := openUserTerminal()
	if err != nil {
		return
	}
	defer user.close()
	if understandsEscapes() && user.inForeground() {
		_ = user.write([]byte(resetModes), noCancel)
	}
}

// Ask shows prompt on the terminal and returns the line that the user then
// types, without surrounding space. Nothing typed earlier counts, and neither
// does anything that the terminal says in reply to a program.
func Ask(prompt string) (string, error) {
	user, err := openUserTerminal()
	if err != nil {
		return "", fmt.Errorf("ask a question: %w", err)
	}
	defer user.close()
	if !user.awaitForeground() {
		return "", ErrCancelled
	}
	saved, err := user.modes()
	if err == nil {
		err = user.setModes(rawInput(*saved))
	}
	if err != nil {
		return "", fmt.Errorf("ask a question: set the terminal's modes: %w", err)
	}
	defer func() { _ = user.setModes(saved) }()

	q := question{user: user}
	if err := q.discardInput(); err != nil {
		return "", err
	}
	q.print(prompt)
	defer q.print("\n")
	return q.readLine()
}

type question struct {
	user   device
	filter keyFilter
	buffer [4096]byte
}

func (q *question) print(s string) { _ = q.user.write([]byte(s), noCancel) }

// discardInput reads and drops pending input. It does not flush the terminal, because the filter must see the
// start of a reply to recognize the rest if that arrives later.
func (q *question) discardInput() error {
	wait := quietWait
	if understandsEscapes() {
		q.print(resetModes + statusQuery)
		wait = answerWait
	}
	for start := time.Now(); time.Since(start) < maxDrain; {
		n, err := q.user.read(q.buffer[:], noCancel, wait)
		if errors.Is(err, errInterrupted) {
			return nil
		}
		if err != nil {
			break
		}
		q.filter.feed(q.buffer[:n])
		if strings.Contains(string(q.buffer[:n]), statusAnswer) {
			wait = quietWait
		}
	}
	// Input that does not stop is not the user's.
	return ErrCancelled
}

func (q *question) readLine() (string, error) {
	var line []rune
	erase := func(count int) {
		line = line[:len(line)-count]
		q.print(strings.Repeat("\b \b", count))
	}
	for {
		keys, err := q.readKeys()
		if err != nil {
			return "", err
		}
		for _, key := range keys {
			switch {
			case key == '\r' || key == '\n':
				return strings.TrimSpace(string(line)), nil
			case key == keyInterrupt || key == keyEOF:
				return "", ErrCancelled
			case key == keyDelete || key == keyBackspace:
				erase(min(1, len(line)))
			case key == keyKill:
				erase(len(line))
			case unicode.IsPrint(key) && key != utf8.RuneError && len(line) < maxAnswer:
				line = append(line, key)
				q.print(string(key))
			}
		}
	}
}

func (q *question) readKeys() ([]rune, error) {
	wait := sequenceWait
	switch q.filter.state {
	case typing:
		wait = forever
	case afterEscape:
		wait = escapeWait
	}
	n, err := q.user.read(q.buffer[:], noCancel, wait)
	if errors.Is(err, errInterrupted) && wait == sequenceWait {
		q.filter = keyFilter{}
	} else if err != nil {
		return nil, ErrCancelled
	}
	return q.filter.feed(q.buffer[:n]), nil
}
