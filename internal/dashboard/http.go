package dashboard

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
)

// This is as much of HTTP/1.1 as a browser needs of one page on loopback.
// net/http would add 4 MB to the binary, and 0.3 ms to each of a run's two starts.

const (
	maxLine    = 32 << 10 // browsers send other local servers' cookies
	maxHeaders = 100
	maxHeader  = 64 << 10 // all of them together
	maxBody    = 1 << 20
)

// A status is an HTTP status line without the version.
type status string

const (
	statusOK           status = "200 OK"
	statusBadRequest   status = "400 Bad Request"
	statusUnauthorized status = "401 Unauthorized"
	statusForbidden    status = "403 Forbidden"
	statusNotFound     status = "404 Not Found"
	statusConflict     status = "409 Conflict" // what was shown is out of date
	statusFailed       status = "422 Unprocessable Content"
)

// statusError gives an error a status other than statusFailed.
type statusError struct {
	status status
	error
}

func (e statusError) Unwrap() error { return e.error }

func refuse(s status, format string, args ...any) error {
	return statusError{s, fmt.Errorf(format, args...)}
}

type request struct {
	method, path string
	query        url.Values
	header       map[string]string // by lower-case name
	body         []byte
}

// readRequest fails with a statusError if the client deserves an answer.
func readRequest(in *bufio.Reader) (*request, error) {
	line, err := readLine(in)
	if err != nil {
		return nil, err
	}
	words := strings.Split(line, " ")
	if len(words) != 3 || words[2] != "HTTP/1.1" || words[0] != "GET" && words[0] != "POST" || !strings.HasPrefix(words[1], "/") {
		return nil, refuse(statusBadRequest, "only GET and POST of HTTP/1.1 are served")
	}
	path, query, _ := strings.Cut(words[1], "?")
	r := &request{method: words[0], path: path}
	if r.query, err = url.ParseQuery(query); err != nil {
		return nil, statusError{statusBadRequest, err}
	}
	if r.header, err = readHeader(in); err != nil {
		return nil, err
	}
	if _, chunked := r.header["transfer-encoding"]; chunked {
		return nil, refuse(statusBadRequest, "a body needs a Content-Length")
	}
	if length, given := r.header["content-length"]; given {
		size, err := strconv.ParseUint(length, 10, 31)
		if err != nil || size > maxBody {
			return nil, refuse(statusBadRequest, "a body can have at most %d bytes", maxBody)
		}
		r.body = make([]byte, size)
	}
	_, err = io.ReadFull(in, r.body)
	return r, err
}

func readHeader(in *bufio.Reader) (map[string]string, error) {
	header, size := map[string]string{}, 0
	for range maxHeaders {
		line, err := readLine(in)
		if err != nil || line == "" {
			return header, err
		}
		if size += len(line); size > maxHeader {
			return nil, refuse(statusBadRequest, "the headers are longer than %d bytes", maxHeader)
		}
		name, value, found := strings.Cut(line, ":")
		if !found || name == "" || strings.ContainsAny(name, " \t") {
			return nil, refuse(statusBadRequest, "a header is malformed")
		}
		name, value = strings.ToLower(name), strings.Trim(value, " \t")
		// Joined, a repeated Host, Origin or Content-Length is never a valid one.
		if earlier, repeated := header[name]; repeated {
			value = earlier + ", " + value
		}
		header[name] = value
	}
	return nil, refuse(statusBadRequest, "there are too many headers")
}

func readLine(in *bufio.Reader) (string, error) {
	line, err := in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", refuse(statusBadRequest, "a line is longer than %d bytes", in.Size())
	}
	return strings.TrimSuffix(strings.TrimSuffix(string(line), "\n"), "\r"), err
}

// A response's body is written as it is made.
type response struct {
	contentType string
	write       func(io.Writer) error
}

func fixed(contentType string, body []byte) response {
	return response{contentType, func(w io.Writer) error {
		_, err := w.Write(body)
		return err
	}}
}

// send leaves out the last chunk if the body fails, so that the client knows.
func (r response) send(conn io.Writer, s status, last bool) error {
	out := bufio.NewWriterSize(conn, 64<<10)
	fmt.Fprintf(out, "HTTP/1.1 %s\r\nContent-Type: %s\r\nTransfer-Encoding: chunked\r\n%s", s, r.contentType, securityHeaders)
	if last {
		fmt.Fprint(out, "Connection: close\r\n")
	}
	fmt.Fprint(out, "\r\n")
	body := bufio.NewWriterSize(chunks{out}, 32<<10)
	if err := errors.Join(r.write(body), body.Flush()); err != nil {
		return err
	}
	fmt.Fprint(out, "0\r\n\r\n")
	return out.Flush()
}

type chunks struct{ io.Writer }

func (c chunks) Write(data []byte) (int, error) {
	if _, err := fmt.Fprintf(c.Writer, "%x\r\n%s\r\n", len(data), data); err != nil {
		return 0, err
	}
	return len(data), nil
}
