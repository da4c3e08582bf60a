package intercept

import (
	"net/http"
	"net/url"

	"github.com/escrow/escrow/internal/policy"
)

// Describe returns what the rules would be asked about a request of which only the method and the URL are known.
// One whose body decides whether it only reads counts as changing something.
func Describe(method string, address *url.URL) (policy.Request, error) {
	escaped := address.EscapedPath()
	if escaped == "" {
		escaped = "/"
	}
	path, err := policy.CanonicalPath(escaped)
	if err != nil {
		return policy.Request{}, err
	}
	asGitSends := http.Header{"Content-Type": {"application/x-git-upload-pack-request"}}
	request := &http.Request{Method: method, URL: address, Header: asGitSends, Body: http.NoBody}
	return classify(request, path), nil
}
