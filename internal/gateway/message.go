package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/escrow/escrow/internal/text"
)

// JSON-RPC's error codes, then MCP's.
const (
	codeParse         = -32700
	codeInvalid       = -32600
	codeNoMethod      = -32601
	codeInvalidParams = -32602
	codeInternal      = -32603

	codeRejected       = -1 // as when a user turns sampling down
	codeClosed         = -32000
	codeNoResource     = -32002
	codeURLElicitation = -32042
)

// errorPrefix starts the errors that are the gateway's and not the server's.
const errorPrefix = "escrow: "

// maxQuotedName is how much of a peer's text an error repeats.
const maxQuotedName = 200

// A message is a request, a notification (no id) or a response (no method).
type message struct {
	keyReader
	line   []byte // as it came, until it is edited
	id     rawJSON
	method string

	params, result, failure rawJSON // failure is the "error" member
}

func (m *message) isResponse() bool { return m.method == "" }

// edit replaces or removes the member at path.
func (m *message) edit(replacement rawJSON, path ...string) {
	m.line = rawJSON(bytes.Trim(m.line, whitespace)).with(replacement, path...)
	m.params = m.get(m.line, "params")
}

// A refusal is why a message does not pass.
type refusal struct {
	code   int
	answer string // for the peer
	rule   string // for the audit log
}

// gatewayError is a refusal in the gateway's own name, whose reason the peer may read.
func gatewayError(code int, why error) *refusal {
	return &refusal{code, errorPrefix + why.Error(), why.Error()}
}

func (r *refusal) response(id rawJSON) []byte {
	if id == nil {
		id = rawJSON("null")
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, r.code, quote(r.answer))
}

// parse reads a frame. If it refuses the frame, the message still has the id and method, where those could be read.
func parse(f frame) (*message, *refusal) {
	body := rawJSON(bytes.Trim(f.line, whitespace))
	code := codeInvalid
	var why error
	switch {
	case f.tooLong:
		why = fmt.Errorf("the message is longer than the limit of %d MiB", MaxFrame>>20)
	case !utf8.Valid(body) || !json.Valid(body):
		code, why = codeParse, errors.New("the line is not JSON")
	case body.starts('['):
		why = errors.New("batches are not allowed: send one message a line")
	case bytes.IndexByte(bytes.TrimSuffix(f.line, []byte("\r")), '\r') >= 0:
		// Python's text streams end a line there, and would see other messages than this one.
		why = errors.New("the line has a carriage return in it")
	default:
		m := readEnvelope(body)
		if m.err == nil {
			m.line = f.line
			return m, nil
		}
		why = m.err
	}
	var top outline
	top.add(body)
	if !json.Valid(top.text) || !utf8.Valid(top.text) {
		return &message{line: f.line}, gatewayError(code, why)
	}
	m := readEnvelope(top.text)
	var ids keyReader
	ids.get(top.text, "id") // sets ids.err if the key is ambiguous
	if ids.err != nil || idKey(m.id) == "" {
		m.id = nil
	}
	m.line = f.line
	return m, gatewayError(code, why)
}

func readEnvelope(body rawJSON) *message {
	m := new(message)
	version, _ := m.get(body, "jsonrpc").text()
	method := m.get(body, "method")
	m.method, _ = method.text()
	m.id = m.get(body, "id")
	m.params = m.get(body, "params")
	m.result = m.get(body, "result")
	m.failure = m.get(body, "error")
	if m.failure.absent() {
		m.failure = nil
	} else if m.result.absent() {
		m.result = nil
	}
	hasMethod, hasResult, hasError := method != nil, m.result != nil, m.failure != nil
	needsValidID := hasResult || hasMethod && m.id != nil
	var problem error
	switch {
	case version != "2.0":
		problem = errors.New(`a message must be an object with "jsonrpc":"2.0"`)
	case hasMethod && m.method == "":
		problem = errors.New("the method must be a string")
	case hasMethod == (hasResult || hasError), hasResult && hasError:
		problem = errors.New("a message must have one of method, result and error")
	case needsValidID && idKey(m.id) == "":
		problem = errors.New("the id must be a string or an integer")
	case !m.params.absent() && !m.params.starts('{'):
		problem = errors.New("params must be an object")
	}
	m.err = cmp.Or(m.err, problem)
	return m
}

// idKey is the same for all the ways to write an id, since a peer may answer 1.0 with 1.
// It is "" if the value is not a valid id.
func idKey(id rawJSON) string {
	const maxIDLength = 1 << 10
	if len(id) > maxIDLength {
		return ""
	}
	if s, ok := id.text(); ok {
		return `"` + s
	}
	n, err := strconv.ParseFloat(string(id), 64)
	if err != nil || n != math.Trunc(n) {
		return ""
	}
	return strconv.FormatFloat(n+0, 'f', 0, 64)
}

// errorCode returns the code of an error object, or 0.
func (r *keyReader) errorCode(failure rawJSON) int {
	code, _ := strconv.ParseFloat(string(r.get(failure, "code")), 64)
	return int(code)
}

// excerpt is the start of what a peer sent, for the audit log.
func excerpt(sent []byte) string {
	const maxLength = 4 << 10
	return text.Shorten(string(sent[:min(len(sent), 4*maxLength)]), maxLength)
}
