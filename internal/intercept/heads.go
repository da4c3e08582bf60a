package intercept

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/escrow/escrow/internal/httphead"
)

// headChecker sees each head on an HTTP/1 connection before net/http does, which would repair an ambiguous one in silence.
// It follows the bodies only to know where the next head starts. net/http still does the parsing, and frames what is sent on.
type headChecker struct {
	net.Conn
	from *bufio.Reader

	expects  expectation
	lines    []byte // read, and not yet enough to act on. net/http interrupts a read, and then resumes it.
	ready    []byte // checked, and not yet given out
	bodyLeft int64  // to give out unseen, after ready

	fault atomic.Pointer[error]
}

type expectation int

const (
	aHead expectation = iota
	aChunkSize
	theTrailers
)

// faultyRequest takes the place of a head that is refused, so that the refusal comes in its turn and is logged like any other.
const (
	faultyPath    = "/escrow-refused-this-head"
	faultyRequest = "GET " + faultyPath + " HTTP/1.1\r\nHost: escrow\r\nConnection: close\r\n\r\n"
)

func newHeadChecker(conn net.Conn) *headChecker {
	return &headChecker{Conn: conn, from: bufio.NewReader(conn)}
}

func (h *headChecker) Read(into []byte) (int, error) {
	for len(h.ready) == 0 && h.bodyLeft == 0 {
		if err := h.readLine(); err != nil {
			return 0, err
		}
	}
	if len(h.ready) > 0 {
		n := copy(into, h.ready)
		h.ready = h.ready[n:]
		return n, nil
	}
	n, err := h.from.Read(into[:min(int64(len(into)), h.bodyLeft)])
	h.bodyLeft -= int64(n)
	return n, err
}

func (h *headChecker) readLine() error {
	line, err := h.from.ReadSlice('\n')
	h.lines = append(h.lines, line...)
	switch {
	case len(h.lines) > httphead.MaxSize:
		h.refuse(httphead.ErrTooLong)
	case errors.Is(err, bufio.ErrBufferFull):
	case err != nil:
		return err
	case h.expects == aChunkSize:
		return h.takeChunkSize()
	case h.expects == aHead && len(bytes.TrimSpace(h.lines)) == 0:
		h.lines = nil // a client may send an empty line between requests
	case !endsInEmptyLine(h.lines):
	case h.expects == aHead:
		h.takeHead()
	default:
		h.ready, h.lines, h.expects = h.lines, nil, aHead
	}
	return nil
}

func endsInEmptyLine(lines []byte) bool {
	before := bytes.TrimSuffix(bytes.TrimSuffix(lines, []byte("\n")), []byte("\r"))
	return len(before) == 0 || before[len(before)-1] == '\n'
}

func (h *headChecker) takeHead() {
	request, err := httphead.Parse(h.lines)
	if err != nil {
		h.refuse(httphead.ErrAmbiguous) // net/http's own error would quote the request
		return
	}
	h.ready, h.lines = h.lines, nil
	switch {
	case request.Header.Get("Upgrade") != "":
		h.bodyLeft = math.MaxInt64 // another protocol follows, or else the connection is closed
	case len(request.TransferEncoding) > 0:
		h.expects = aChunkSize
	default:
		h.bodyLeft = request.ContentLength
	}
}

func (h *headChecker) takeChunkSize() error {
	digits, _, _ := strings.Cut(string(h.lines), ";")
	size, err := strconv.ParseUint(strings.TrimSpace(digits), 16, 62)
	if err != nil {
		return io.ErrUnexpectedEOF
	}
	h.ready, h.lines = h.lines, nil
	if size == 0 {
		h.expects = theTrailers
	} else {
		h.bodyLeft = int64(size) + int64(len("\r\n"))
	}
	return nil
}

func (h *headChecker) refuse(reason error) {
	h.fault.Store(&reason)
	h.ready, h.lines, h.bodyLeft = []byte(faultyRequest), nil, math.MaxInt64
}

// CloseWrite lets net/http give a refusal time to arrive, when it closes a connection on which the client is still sending.
func (h *headChecker) CloseWrite() error {
	if half, ok := h.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
