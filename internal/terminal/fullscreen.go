package terminal

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// The alternate screen, with no cursor or wrapping, and with pastes marked.
	enterFullScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
	leaveFullScreen = "\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"

	pasteStart = "\x1b[200~"
	pasteEnd   = "\x1b[201~"
)

// A Key is a typed character or one of the named keys.
type Key rune

// The named keys.
const (
	KeyUp Key = -1 - iota
	KeyDown
	KeyRight
	KeyLeft
	KeyHome
	KeyEnd
	KeyPageUp
	KeyPageDown

	KeyEnter     Key = '\r'
	KeyEscape    Key = keyEscape
	KeyInterrupt Key = keyInterrupt
	KeyBackspace Key = keyDelete
)

// Input is the keys that arrived together. Keys that a person types arrive one at a time.
type Input struct {
	Keys []Key
	At   time.Time
}

// A FullScreen is the user's terminal, taken over by a program of our own.
type FullScreen struct {
	// Input delivers typed keys, never a terminal's reply or a marked paste. It
	// is closed when the terminal hangs up.
	Input <-chan Input

	user   device
	saved  *unix.Termios
	reader *pump
	closed chan struct{}
}

// OpenFullScreen switches to the alternate screen. As with Ask, nothing typed
// earlier counts.
func OpenFullScreen() (*FullScreen, error) {
	if !understandsEscapes() {
		return nil, errors.New("this terminal cannot show a full screen (TERM is dumb)")
	}
	user, err := openUserTerminal()
	if err != nil {
		return nil, err
	}
	s := &FullScreen{user: user, closed: make(chan struct{})}
	if err := s.start(); err != nil {
		s.release()
		return nil, err
	}
	s.Print(enterFullScreen)
	return s, nil
}

func (s *FullScreen) start() (err error) {
	if !s.user.awaitForeground() {
		return ErrCancelled
	}
	if s.saved, err = s.user.modes(); err == nil {
		err = s.user.setModes(rawInput(*s.saved))
	}
	if err != nil {
		return fmt.Errorf("set the terminal's modes: %w", err)
	}
	q := question{user: s.user}
	if err := q.discardInput(); err != nil {
		return err
	}
	input := make(chan Input, 64)
	s.Input = input
	s.reader, err = startPump(func(cancel int) { s.read(&keyDecoder{filter: q.filter}, input, cancel) })
	return err
}

func (s *FullScreen) read(decoder *keyDecoder, input chan<- Input, cancel int) {
	defer close(input)
	buffer := make([]byte, 4096)
	for {
		var keys []Key
		wait := decoder.readTimeout()
		switch n, err := s.user.read(buffer, cancel, wait); {
		case err == nil:
			keys = decoder.feed(buffer[:n])
		case errors.Is(err, errInterrupted) && wait != forever:
			keys = decoder.onTimeout()
		default:
			return
		}
		if len(keys) == 0 {
			continue
		}
		select {
		case input <- Input{keys, time.Now()}:
		case <-s.closed:
			return
		}
	}
}

// Size gives the window's size, or the traditional one if it reports none.
func (s *FullScreen) Size() (columns, rows int) {
	columns, rows, err := term.GetSize(int(s.user))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}

// Print writes to the terminal. A failure shows as the end of Input.
func (s *FullScreen) Print(output string) { _ = s.user.write([]byte(output), noCancel) }

// Close puts the terminal back as it was.
func (s *FullScreen) Close() {
	close(s.closed)
	s.reader.stop()
	s.Print(leaveFullScreen)
	s.release()
}

func (s *FullScreen) release() {
	if s.saved != nil {
		_ = s.user.setModes(s.saved)
	}
	s.user.close()
}

// A keyDecoder names the sequences that keys send, among those that a
// keyFilter drops.
type keyDecoder struct {
	filter   keyFilter
	sequence []byte // the start of the escape sequence being read
	pasted   []byte // the last bytes of an unfinished paste, else nil
}

func (d *keyDecoder) feed(input []byte) (keys []Key) {
	for i, b := range input {
		if d.pasted != nil {
			d.pasted = append(d.pasted[max(0, len(d.pasted)-len(pasteEnd)):], b)
			if bytes.HasSuffix(d.pasted, []byte(pasteEnd)) {
				d.pasted = nil
			}
			continue
		}
		if b == keyEscape && d.filter.state == afterEscape {
			keys = append(keys, KeyEscape)
			d.sequence = nil
		}
		typed := d.filter.feed(input[i : i+1])
		for _, r := range typed {
			keys = append(keys, typedKey(r))
		}
		if len(d.sequence) <= len(pasteStart) {
			d.sequence = append(d.sequence, b)
		}
		if d.filter.state != typing {
			continue
		}
		if string(d.sequence) == pasteStart {
			d.pasted = []byte{}
		} else if key := namedKey(string(d.sequence)); key != 0 {
			keys = append(keys, key)
		}
		d.sequence = d.sequence[:0]
	}
	return keys
}

// readTimeout is how long to wait for more input before calling onTimeout.
func (d *keyDecoder) readTimeout() time.Duration {
	switch {
	case d.filter.state == afterEscape:
		return escapeWait
	case d.filter.state != typing || d.pasted != nil:
		return sequenceWait
	}
	return forever
}

// onTimeout drops an unfinished sequence or paste. A lone ESC was the Esc key.
func (d *keyDecoder) onTimeout() (keys []Key) {
	if d.filter.state == afterEscape {
		keys = []Key{KeyEscape}
	}
	*d = keyDecoder{}
	return keys
}

func typedKey(r rune) Key {
	switch r {
	case '\n':
		return KeyEnter
	case keyBackspace:
		return KeyBackspace
	}
	return Key(r)
}

func namedKey(sequence string) Key {
	switch sequence {
	case "\x1b[A", "\x1bOA":
		return KeyUp
	case "\x1b[B", "\x1bOB":
		return KeyDown
	case "\x1b[C", "\x1bOC":
		return KeyRight
	case "\x1b[D", "\x1bOD":
		return KeyLeft
	case "\x1b[H", "\x1bOH", "\x1b[1~", "\x1b[7~":
		return KeyHome
	case "\x1b[F", "\x1bOF", "\x1b[4~", "\x1b[8~":
		return KeyEnd
	case "\x1b[5~":
		return KeyPageUp
	case "\x1b[6~":
		return KeyPageDown
	}
	return 0
}
