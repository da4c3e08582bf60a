package intercept

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// largestQuestion is the size of the largest body that is read to see whether it only asks something.
const largestQuestion = 1 << 20

// classify describes a request to the policy. git, Git LFS, GraphQL and npm's audit all read by POST.
func classify(r *http.Request, path string) policy.Request {
	asked := policy.Request{Method: r.Method, Path: path}
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions:
		asked.Reads = !isWebSocket(r)
	case r.Method != http.MethodPost || r.URL.RawQuery != "":
	case strings.HasSuffix(path, "/git-upload-pack"):
		asked.Reads = r.Header.Get("Content-Type") == "application/x-git-upload-pack-request"
	case strings.HasSuffix(path, "/-/npm/v1/security/advisories/bulk"), strings.HasSuffix(path, "/-/npm/v1/security/audits/quick"):
		asked.Reads = true
	case strings.HasSuffix(path, "/info/lfs/objects/batch"):
		asked.Reads = bodyMember(r, "operation") == "download"
	case path == "/graphql" || path == "/api/graphql":
		asked.Reads = onlyQueries(bodyMember(r, "query"))
	}
	return asked
}

// pushStartedBy returns the request that follows the first one of a git push. git shows the reason for a refusal only at the first.
func pushStartedBy(r *http.Request, asked policy.Request) (policy.Request, bool) {
	repository, listsRefs := strings.CutSuffix(asked.Path, "/info/refs")
	push := policy.Request{Method: http.MethodPost, Path: repository + "/git-receive-pack"}
	return push, listsRefs && r.Method == http.MethodGet && r.URL.RawQuery == "service=git-receive-pack"
}

// bodyMember returns a string of the JSON object in a request's body, or "" if there is any doubt about it. The body can still be sent.
func bodyMember(r *http.Request, name string) (value string) {
	body, err := io.ReadAll(io.LimitReader(r.Body, largestQuestion))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), r.Body), r.Body}
	kind, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	if err != nil || len(body) == largestQuestion || !json.Valid(body) || !strings.HasSuffix(kind, "json") || r.Header.Get("Content-Encoding") != "" {
		return ""
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return ""
	}
	for seen := false; decoder.More(); {
		var member json.RawMessage
		token, _ := decoder.Token()
		_ = decoder.Decode(&member) // the body is valid
		if key, _ := token.(string); strings.EqualFold(key, name) {
			if seen || json.Unmarshal(member, &value) != nil {
				return ""
			}
			seen = true
		}
	}
	return value
}

// onlyQueries reports whether a GraphQL document has operations, and none of them is a mutation or a subscription.
// It does not parse strings, in which servers differ. Instead it refuses those words wherever an operation could start,
// which after a comment is anywhere.
func onlyQueries(document string) bool {
	uncommented, _, _ := strings.Cut(document, "#")
	for _, keyword := range []string{"mutation", "subscription"} {
		for rest := document; strings.Contains(rest, keyword); {
			_, rest, _ = strings.Cut(rest, keyword)
			before := document[:len(document)-len(rest)-len(keyword)]
			if (len(before) > len(uncommented) || mayPrecedeOperation(before)) && (rest == "" || !isNameByte(rest[0])) {
				return false
			}
		}
	}
	return strings.Contains(document, "{")
}

// mayPrecedeOperation reports whether text is empty, or ends as a definition or a description does.
func mayPrecedeOperation(before string) bool {
	last := strings.TrimRightFunc(before, func(r rune) bool { return r <= ' ' || r == ',' || r > '~' })
	return last == "" || strings.HasSuffix(last, "}") || strings.HasSuffix(last, `"`)
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
