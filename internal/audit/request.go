package audit

import "strings"

// OpRequest is the operation of an HTTP request to a host that has a secret or a request rule. Its target is "METHOD host/path".
const OpRequest = "request"

// Request is the target of an OpRequest, taken apart. Host has a port unless that is 80 or 443.
type Request struct{ Method, Host, Path string }

// Request returns the parts of the event's target, if it is a request.
func (e Event) Request() (request Request, ok bool) {
	if e.Kind != Network || e.Op != OpRequest {
		return request, false
	}
	return SplitRequest(e.Target), true
}

// SplitRequest takes "METHOD host/path" apart.
func SplitRequest(target string) Request {
	method, address, _ := strings.Cut(target, " ")
	host, path, _ := strings.Cut(address, "/")
	return Request{method, host, "/" + path}
}

// IsWhole reports whether the log has the path as it was sent, with nothing cut off or redacted.
func (r Request) IsWhole() bool {
	return !strings.Contains(r.Path, redacted) && !strings.HasSuffix(r.Path, "…")
}
