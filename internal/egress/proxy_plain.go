package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var errNotHTTP = errors.New("the proxy refuses a tunnel to this port, and this is not a plain HTTP request that can be forwarded")

// plainRequest is a request's head, rewritten for a proxy.
type plainRequest struct {
	head    string
	length  int64
	chunked bool
}

// forward passes one plain HTTP request to a proxy that refuses tunnels. The
// proxy would take a second request to any host, so the request is rebuilt,
// its body framed again, and nothing after it is sent.
func (p proxy) forward(ctx context.Context, client socket, to target) error {
	const patience = 2 * time.Second // in which the client has to speak first
	_ = client.SetReadDeadline(time.Now().Add(patience))
	fromClient := bufio.NewReader(client)
	head, err := readHead(fromClient)
	if err != nil {
		return errNotHTTP
	}
	_ = client.SetReadDeadline(time.Time{})
	request, err := p.rewrite(string(head), to)
	if err != nil {
		return err
	}
	conn, err := dial(ctx, p.address)
	if err != nil {
		return fmt.Errorf("the proxy cannot be reached: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	go func() {
		if request.send(conn, fromClient) != nil {
			_ = conn.CloseWrite() // the proxy sees a short request, and answers or hangs up
		}
	}()
	return p.relayResponse(client, bufio.NewReader(conn))
}

func (p proxy) rewrite(untrusted string, to target) (request plainRequest, err error) {
	lines := strings.Split(strings.TrimSuffix(untrusted, "\r\n\r\n"), "\r\n")
	words := strings.Split(lines[0], " ")
	if len(words) != 3 || !isToken(words[0]) || !strings.HasPrefix(words[1], "/") || hasControls(words[1]) ||
		strings.Contains(words[1], "\t") || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return request, errNotHTTP
	}
	// TRACE would echo the proxy's password.
	if method := strings.ToUpper(words[0]); method == "TRACE" || method == "TRACK" || method == "CONNECT" {
		return request, errNotHTTP
	}
	authority := strings.TrimSuffix(to.String(), ":80")
	var head strings.Builder
	fmt.Fprintf(&head, "%s http://%s%s %s\r\nHost: %[2]s\r\nConnection: close\r\n%[5]s", words[0], authority, words[1], words[2], p.authorization())
	framed := false
	for _, line := range lines[1:] {
		name, value, found := strings.Cut(line, ":")
		if value = strings.TrimSpace(value); !found || !isToken(name) || hasControls(line) {
			return request, errNotHTTP
		}
		switch strings.ToLower(name) {
		case "host", "connection", "keep-alive", "upgrade", "max-forwards", "proxy-authorization", "proxy-connection":
			continue
		case "content-length":
			length, err := strconv.ParseUint(value, 10, 63)
			if framed || err != nil {
				return request, errNotHTTP
			}
			request.length, framed, value = int64(length), true, strconv.FormatUint(length, 10)
		case "transfer-encoding":
			if framed || !strings.EqualFold(value, "chunked") || words[2] != "HTTP/1.1" {
				return request, errNotHTTP
			}
			request.chunked, framed, value = true, true, "chunked"
		}
		fmt.Fprintf(&head, "%s: %s\r\n", name, value)
	}
	request.head = head.String() + "\r\n"
	return request, nil
}

func isToken(word string) bool {
	return word != "" && !strings.ContainsFunc(word, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	})
}

func hasControls(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}

func (r plainRequest) send(to io.Writer, body *bufio.Reader) error {
	if _, err := io.WriteString(to, r.head); err != nil {
		return err
	}
	if !r.chunked {
		_, err := io.CopyN(to, body, r.length)
		return err
	}
	for {
		line, err := body.ReadSlice('\n')
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(string(line), ";")
		size, err := strconv.ParseUint(strings.TrimSpace(digits), 16, 63)
		if err != nil {
			return err
		}
		chunk := io.MultiReader(strings.NewReader(fmt.Sprintf("%x\r\n", size)), io.LimitReader(body, int64(size)), strings.NewReader("\r\n"))
		if _, err := io.Copy(to, chunk); err != nil || size == 0 {
			return err
		}
		if _, err := body.Discard(len("\r\n")); err != nil {
			return err
		}
	}
}

// relayResponse withholds an error page when there is a password, because
// some proxies quote the request's headers in theirs.
func (p proxy) relayResponse(client io.Writer, response io.Reader) error {
	for {
		head, status, err := readResponseHead(response)
		if err != nil {
			return err
		}
		if status == statusNeedsPassword {
			return status
		}
		if status >= 400 && p.authorization() != "" {
			_, err := fmt.Fprintf(client, "HTTP/1.1 %d Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", int(status))
			return err
		}
		if _, err := client.Write(head); err != nil {
			return err
		}
		if status >= 200 {
			_, err := io.Copy(client, response)
			return err
		}
	}
}
