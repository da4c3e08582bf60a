package terminal

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv/screen"
)

func TestKeyFilter(t *testing.T) {
	for name, test := range map[string]struct{ input, want string }{
		"text":               {"yé\r", "yé\r"},
		"device attributes":  {"\x1b[?62;4cx", "x"},
		"8-bit CSI":          {"\x9b?62cx\u009b0ny", "xy"},
		"newline in CSI":     {"\x1b[1\r2cx", "x"},
		"title":              {"\x1b]lcommit\r\n\x1b\\x", "x"},
		"OSC with BEL":       {"\x1b]11;c\r\ax", "x"},
		"BEL in DCS":         {"\x1bP1$r\ac\r\x1b\\x", "x"},
		"sequence in APC":    {"\x1b_G\x1b[0nc\r\x9cx", "x"},
		"arrow and keypad":   {"\x1bOA\x1bOMx", "x"},
		"old mouse report":   {"\x1b[M c\xc3x", "x"},
		"VT52 identity":      {"\x1b/Zx", "x"},
		"Ctrl-C in a string": {"\x1b]\x03c", "\x03"},
	} {
		for split := range len(test.input) {
			var filter keyFilter
			got := string(filter.feed([]byte(test.input[:split]))) + string(filter.feed([]byte(test.input[split:])))
			if got != test.want {
				t.Errorf("%s, split at %d: %q, want %q", name, split, got, test.want)
			}
		}
	}
}

func TestAsk(t *testing.T) {
	for name, test := range map[string]struct{ keys, want string }{
		"a line":     {" yes \r", `answer="yes" err=<nil>`},
		"editing":    {"no\x15yex\x7fs\r", `answer="yes" err=<nil>`},
		"late reply": {"\x1b[?1;2c\x1b]lc\r\x1b\\k\r", `answer="k" err=<nil>`},
		"Esc":        {"c" + screen.Escape, `answer="" err=cancelled`},
		"Ctrl-C":     {"c" + screen.CtrlC, `answer="" err=cancelled`},
		"Ctrl-D":     {screen.CtrlD, `answer="" err=cancelled`},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := shell(t)
			s.Answer(statusQuery, statusAnswer)
			s.Enter("ask")
			s.Expect("sure? ")
			s.Type(test.keys)
			s.Expect(test.want)
		})
	}
}

func TestOutputCannotAnswer(t *testing.T) {
	s, _ := shell(t)
	s.Answer(statusQuery, statusAnswer)
	s.Answer("\x05", "commit\r") // an answerback message, which is plain text

	s.Enter(`printf '\5'; read line; echo "naive:$line"`)
	s.Expect("naive:commit")
	s.Expect(screen.Prompt)

	s.Enter(`printf '\33[?1049h\33[5n\5\5'; ask`)
	if before := s.Expect("sure? "); !strings.Contains(before, "\x1b[?1049l") {
		t.Errorf("the question is on the alternate screen: %q", before)
	}
	s.Type("keep\r")
	s.Expect(`answer="keep"`)
}
