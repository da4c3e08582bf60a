package intercept

import (
	"bufio"
	"net"
	"net/http"
)

// scrubbedResponse is the only way from a real server to the sandbox. It covers the secrets in
// the headers, the body and the trailers of a response, and in a WebSocket's messages.
type scrubbedResponse struct {
	http.ResponseWriter
	cache *needleCache
	body  streamScrubber
}

// cover sets what is to be covered. It must come before the body.
func (w *scrubbedResponse) cover(secrets []Secret, sent []replacement) {
	for _, secret := range secrets {
		sent = append(sent[:len(sent):len(sent)], secret.replacement(secret.Placeholder))
	}
	w.body = streamScrubber{needles: w.cache.get(sent), to: w.ResponseWriter}
}

func (w *scrubbedResponse) hasSecrets() bool { return len(w.body.needles.list) > 0 }

func (w *scrubbedResponse) scrubText(text string) string {
	return string(w.body.needles.covered([]byte(text)))
}

func (w *scrubbedResponse) scrubHeader(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			values[i] = w.scrubText(value)
		}
		if w.body.needles.inName(name) {
			delete(header, name)
		}
	}
}

// WriteHeader is also how an informational response passes.
func (w *scrubbedResponse) WriteHeader(status int) {
	if status < http.StatusOK {
		w.scrubHeader(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

// Write holds nothing back for the sake of fuller packets, since any response may be a stream.
func (w *scrubbedResponse) Write(data []byte) (int, error) {
	if _, err := w.body.Write(data); err != nil {
		return 0, err
	}
	return len(data), w.FlushError()
}

// FlushError is for http.ResponseController.
func (w *scrubbedResponse) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// finish follows the whole body. net/http sends the trailers after it.
func (w *scrubbedResponse) finish() {
	w.body.finish()
	w.scrubHeader(w.Header())
}

// Hijack is for a WebSocket. A server's frames are not masked, and covering a secret keeps their length.
func (w *scrubbedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return &scrubbedConn{conn, buffers.Reader, streamScrubber{needles: w.body.needles, to: conn}}, buffers, nil
}

type scrubbedConn struct {
	net.Conn
	from *bufio.Reader // which may have the client's first frames already
	to   streamScrubber
}

func (c *scrubbedConn) Read(into []byte) (int, error)  { return c.from.Read(into) }
func (c *scrubbedConn) Write(data []byte) (int, error) { return c.to.Write(data) }
