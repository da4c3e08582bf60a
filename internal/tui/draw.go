package tui

import (
	"fmt"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/escrow/escrow/internal/text"
)

// A style is a colour, or a weight that NO_COLOR keeps, as its SGR code.
type style string

const (
	plain   style = ""
	bold    style = "1"
	faint   style = "2"
	inverse style = "7"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	cyan    style = "36"
)

// A span's text is untrusted.
type span struct {
	style style
	text  string
}

type line []span

func styled(s style, format string, args ...any) line {
	return line{{s, fmt.Sprintf(format, args...)}}
}

// An area is a rectangle of cells, counted from 0.
type area struct{ x, y, width, height int }

// A canvas collects one frame. Each row is drawn from left to right.
type canvas struct {
	width  int
	colour bool
	rows   [][]byte
}

func newCanvas(width, height int, colour bool) *canvas {
	return &canvas{width, colour, make([][]byte, height)}
}

// put fills row n of an area with a line, cut to fit. It is the only way
// for text to reach the terminal.
func (c *canvas) put(in area, n int, l line, base style) {
	y := in.y + n
	if n < 0 || n >= in.height || y < 0 || y >= len(c.rows) {
		return
	}
	row, room := fmt.Appendf(c.rows[y], "\x1b[%d;%dH", y+1, in.x+1), in.width
	for _, s := range l {
		shown, rest, width := cut(text.Escape(s.text), room)
		if rest != "" && room > 0 {
			shown, _, width = cut(shown, room-1)
			shown, width = shown+"…"+strings.Repeat(" ", room-width-1), room
		}
		if base == inverse || !c.colour && len(s.style) > 1 {
			s.style = plain
		}
		row, room = append(append(row, sgr(base, s.style)...), shown...), room-width
	}
	c.rows[y] = fmt.Appendf(row, "%s%*s\x1b[0m", sgr(base), room, "")
}

func sgr(styles ...style) string {
	codes := "\x1b[0"
	for _, s := range styles {
		if s != plain {
			codes += ";" + string(s)
		}
	}
	return codes + "m"
}

// cut splits s after as many characters as fit in room cells.
func cut(s string, room int) (head, rest string, width int) {
	rest = s
	for state := -1; rest != ""; {
		after, cells := rest[1:], 1
		if rest[0] >= 0x80 || after != "" && after[0] >= 0x80 {
			_, after, cells, state = uniseg.FirstGraphemeClusterInString(rest, state)
		} else {
			state = -1
		}
		if width+cells > room {
			break
		}
		rest, width = after, width+cells
	}
	return s[:len(s)-len(rest)], rest, width
}

// wrapWords breaks prose into lines, at spaces where it can.
func wrapWords(s style, prose string, width int) []line {
	var lines []line
	for rest := text.Escape(prose); rest != ""; {
		head, tail, _ := cut(rest, max(width, minWidth))
		if space := strings.LastIndexByte(head, ' '); tail != "" && space > 0 {
			head = head[:space]
		}
		lines, rest = append(lines, line{{s, head}}), strings.TrimLeft(rest[len(head):], " ")
	}
	return lines
}

// keyHints lays out pairs of a key and its meaning, on as many lines as they need.
func keyHints(width int, pairs ...string) []line {
	lines, used := []line{nil}, 0
	for i := 0; i < len(pairs); i += 2 {
		size := uniseg.StringWidth(pairs[i] + " " + pairs[i+1])
		if used > 0 && used+size > width {
			lines, used = append(lines, nil), 0
		}
		last := &lines[len(lines)-1]
		used += size + 2
		if used > width {
			*last = append(*last, span{bold, pairs[i]}, span{plain, " " + pairs[i+1]})
		} else {
			*last = append(*last, span{bold, pairs[i]}, span{plain, " " + pairs[i+1] + "  "})
		}
	}
	return lines
}

// KeepStart escapes prose, and cuts it to room cells.
func KeepStart(prose string, room int) string {
	head, rest, _ := cut(text.Escape(prose), room)
	if rest == "" {
		return head
	}
	head, _, _ = cut(head, room-1)
	return head + "…"
}

// KeepEnd escapes a path, and fits it in room cells by dropping its start, which says less.
func KeepEnd(path string, room int) string {
	path = text.Escape(path)
	excess := uniseg.StringWidth(path) - room
	if excess <= 0 {
		return path
	}
	_, rest, width := cut(path, excess+1)
	if width <= excess { // a wide character straddles the cut
		_, rest, _ = cut(path, excess+2)
	}
	return "…" + rest
}
