package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/escrow/escrow/internal/httphead"
)

// headReader lets net/http parse the head of a message without taking what follows from the connection.
// Until the head is parsed, it reads one byte at a time and keeps a copy.
type headReader struct {
	conn   io.Reader
	head   []byte
	parsed bool
}

func (r *headReader) Read(into []byte) (int, error) {
	if r.parsed {
		return r.conn.Read(into)
	}
	if len(r.head) >= httphead.MaxSize {
		return 0, httphead.ErrTooLong
	}
	n, err := r.conn.Read(into[:1])
	r.head = append(r.head, into[:n]...)
	return n, err
}

// readRequest reads a request's head. It refuses a request that two servers could
// read differently, even where net/http would repair it.
func readRequest(conn io.Reader) (*http.Request, error) {
	reader := &headReader{conn: conn}
	request, err := http.ReadRequest(bufio.NewReader(reader))
	reader.parsed = true
	if err == nil {
		_, err = httphead.Parse(reader.head)
	}
	return request, err
}

// readResponse reads a response's head, and returns its bytes and its status.
func readResponse(conn io.Reader) (head []byte, status int, err error) {
	reader := &headReader{conn: conn}
	response, err := http.ReadResponse(bufio.NewReader(reader), nil) //nolint:bodyclose // the body stays in the connection
	if err != nil {
		return nil, 0, errors.New("the proxy did not answer in HTTP")
	}
	return reader.head, response.StatusCode, nil
}

// formatHead gives the head of a request with another target. Unlike Request.Write, it keeps
// the client's version of HTTP, so that the server's answer can be passed on as it is.
func formatHead(request *http.Request, target string) string {
	var head strings.Builder
	fmt.Fprintf(&head, "%s %s %s\r\nHost: %s\r\n", request.Method, target, request.Proto, request.Host)
	if isChunked(request) {
		head.WriteString("Transfer-Encoding: chunked\r\n")
	}
	_ = request.Header.Write(&head) // a Builder cannot fail
	return head.String() + "\r\n"
}

func isChunked(request *http.Request) bool { return len(request.TransferEncoding) > 0 }

func removeHeaders(request *http.Request, names ...string) {
	for _, name := range names {
		request.Header.Del(name)
	}
}

// writeResponse sends a response of escrow's own, which ends the connection.
func writeResponse(client io.Writer, status int, body string) error {
	response := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header:        http.Header{"Content-Type": {"text/plain"}},
		ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
	out := bufio.NewWriter(client)
	return errors.Join(response.Write(out), out.Flush())
}
