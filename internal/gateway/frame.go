package gateway

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"sync"
)

// MaxFrame is the longest line that passes, in either direction, without its newline.
const MaxFrame = 16 << 20

// A frame is one line of the stream.
type frame struct {
	line    []byte // without its newline; if tooLong, only the line's outline
	tooLong bool
}

// readFrames calls handle with every line that is not blank, until the stream ends.
func readFrames(stream io.Reader, limit int, handle func(frame)) {
	lines := lineReader{Reader: bufio.NewReaderSize(stream, 64<<10)}
	for lines.err == nil {
		line := slices.Clone(lines.next())
		for lines.midLine && len(line) <= limit {
			line = append(line, lines.next()...)
		}
		if len(line) > limit {
			lines.skipLongLine(line, handle)
		} else if len(bytes.Trim(line, whitespace)) > 0 {
			handle(frame{line: line})
		}
	}
}

type lineReader struct {
	*bufio.Reader
	midLine bool
	err     error
}

// next returns more of a line, as soon as there is any. It is valid until the next call.
func (r *lineReader) next() []byte {
	_, r.err = r.Peek(1)
	arrived, _ := r.Peek(r.Buffered())
	part, rest, ended := bytes.Cut(arrived, []byte("\n"))
	_, _ = r.Discard(len(arrived) - len(rest))
	r.midLine = !ended && r.err == nil
	return part
}

// skipLongLine discards a line that is too long. It reports the line at once, since the
// line may never end. If the message's id only turns up later, it reports the line
// again at its end, so that the peer that waits gets an answer.
func (r *lineReader) skipLongLine(start []byte, handle func(frame)) {
	var top outline
	top.add(start)
	soFar := top.closed()
	if r.midLine && !isAnswerable(soFar) {
		soFar = nil
	}
	handle(frame{soFar, true})
	if !r.midLine {
		return
	}
	for r.midLine {
		top.add(r.next())
	}
	if soFar == nil && isAnswerable(top.text) {
		handle(frame{top.text, true})
	}
}

// isAnswerable reports whether an outline has an id, and says if it is a request's or a response's.
func isAnswerable(top []byte) bool {
	if !json.Valid(top) {
		return false
	}
	m := readEnvelope(bytes.Trim(top, whitespace))
	return m.id != nil && (m.method != "" || m.result != nil || m.failure != nil)
}

// An outline is the top level of a JSON text, with all that is nested left
// out. It finds the id of a frame that cannot be read, so that nobody waits
// for ever for its answer.
type outline struct {
	text            []byte
	depth           int
	quoted, escaped bool
}

func (o *outline) add(part []byte) {
	const maxLength = 4 << 10
	for _, c := range part {
		shallow := o.depth <= 1
		switch {
		case o.escaped:
			o.escaped = false
		case o.quoted:
			o.quoted, o.escaped = c != '"', c == '\\'
		case c == '"':
			o.quoted = true
		case c == '{' || c == '[':
			o.depth++
		case c == '}' || c == ']':
			o.depth--
		}
		if (shallow || o.depth <= 1) && len(o.text) < maxLength {
			o.text = append(o.text, c)
		}
	}
}

// closed returns the outline so far, with closing braces added if it stops inside a nested value.
func (o *outline) closed() []byte {
	if o.depth > 1 {
		return slices.Concat(o.text, []byte("}}"))
	}
	return o.text
}

// A sender writes whole lines, for any number of goroutines.
type sender struct {
	mutex  sync.Mutex
	stream io.Writer
}

func (s *sender) send(line []byte) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	_, err := s.stream.Write(append(line, '\n'))
	return err
}
