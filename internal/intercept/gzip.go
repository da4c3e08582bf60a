package intercept

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// makeSearchable sees to it that no secret passes in a compressed body, or fails if it cannot.
func makeSearchable(response *http.Response, sought needles) error {
	if response.StatusCode == http.StatusSwitchingProtocols && response.Header.Get("Sec-Websocket-Extensions") != "" {
		return errors.New("the server chose a WebSocket extension that was not offered")
	}
	switch encoding := strings.ToLower(strings.Join(response.Header["Content-Encoding"], ",")); {
	case encoding == "" || encoding == "identity" || response.ContentLength == 0 || response.Request.Method == http.MethodHead:
	case encoding != "gzip" && encoding != "x-gzip" || response.StatusCode == http.StatusPartialContent:
		return fmt.Errorf("the response is encoded as %q, which was not asked for, and cannot be searched for secrets", encoding)
	case response.Request.Header.Get("Accept-Encoding") == "gzip":
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		response.Body, response.ContentLength = &unzippedBody{ReadCloser: response.Body}, -1
	default:
		// A store labels a .tar.gz so, and the client checks the very bytes.
		response.Body = &searchedBody{Closer: response.Body, sought: sought, raw: keepingReader{from: bufio.NewReader(response.Body)}}
	}
	return nil
}

// unzippedBody reads nothing before it is read, so that the headers of a stream are not held up.
type unzippedBody struct {
	io.ReadCloser
	plain *gzip.Reader
}

func (b *unzippedBody) Read(into []byte) (n int, err error) {
	if b.plain == nil {
		if b.plain, err = gzip.NewReader(b.ReadCloser); err != nil {
			return 0, err
		}
	}
	return b.plain.Read(into)
}

// searchedBody gives out a gzip stream as it is, but only as far as it has been unpacked and found to have no secret.
type searchedBody struct {
	io.Closer
	sought needles
	raw    keepingReader
	plain  *gzip.Reader

	window  []byte // unpacked; starts with what may be the start of a needle
	cleared int    // of the kept bytes
	err     error
}

func (b *searchedBody) Read(into []byte) (int, error) {
	for b.cleared == 0 && b.err == nil {
		b.err = b.searchMore()
	}
	if b.cleared == 0 {
		return 0, b.err
	}
	n := copy(into, b.raw.kept.Next(min(len(into), b.cleared)))
	b.cleared -= n
	return n, nil
}

func (b *searchedBody) searchMore() (err error) {
	const mostUnpacked = 32 << 10 // by one read, so none stays unsearched in the decompressor
	if b.plain == nil {
		if b.plain, err = gzip.NewReader(&b.raw); err != nil {
			return err
		}
		b.window = make([]byte, 0, b.sought.longest+mostUnpacked)
	}
	n, err := b.plain.Read(b.window[len(b.window):cap(b.window)])
	data := b.window[:len(b.window)+n]
	if !bytes.Equal(b.sought.covered(data), data) {
		return errors.New("a compressed response has a secret in it")
	}
	unfinished := b.sought.unfinished(data)
	b.window = append(b.window[:0], data[len(data)-unfinished:]...)
	if unfinished < gramSize || errors.Is(err, io.EOF) {
		b.cleared = b.raw.kept.Len()
	}
	return err
}

// keepingReader keeps what is read from it. Since it has ReadByte, the decompressor takes no more than it needs.
type keepingReader struct {
	from *bufio.Reader
	kept bytes.Buffer
}

func (r *keepingReader) Read(into []byte) (int, error) {
	return io.TeeReader(r.from, &r.kept).Read(into)
}

func (r *keepingReader) ReadByte() (byte, error) {
	next, err := r.from.ReadByte()
	if err == nil {
		r.kept.WriteByte(next)
	}
	return next, err
}
