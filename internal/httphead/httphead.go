// Package httphead parses the head of an HTTP/1 request that came from the sandbox.
//
// net/http repairs some requests that two servers could read differently, such as
// one with two lengths. [Parse] refuses those.
package httphead

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"net/textproto"

	"golang.org/x/net/http/httpguts"
)

// MaxSize is the limit on a head.
const MaxSize = 32 << 10

// The reasons, other than those of net/http, for which a head is refused.
var (
	ErrTooLong   = errors.New("the HTTP head is longer than escrow's limit of 32 KiB")
	ErrAmbiguous = errors.New("the request has a malformed header, or does not say clearly where its body ends")
)

// Parse takes a head with its empty last line. The request that it returns has no body to read.
func Parse(head []byte) (*http.Request, error) {
	request, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(head), len(head)))
	if err != nil {
		return nil, err
	}
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	sent, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(fields), len(fields))).ReadMIMEHeader()
	lengths, encodings := len(sent["Content-Length"]), len(sent["Transfer-Encoding"])
	if err != nil || request.ProtoMajor != 1 || lengths+encodings > 1 || encodings != len(request.TransferEncoding) {
		return nil, ErrAmbiguous
	}
	for name := range sent {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, ErrAmbiguous
		}
	}
	return request, nil
}
