package login

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/intercept"
)

const largestMessage = 1 << 20

// A tokenRequest is a request to a login's endpoint. What goes on to the provider is written
// again from its parameters, so the provider cannot read anything into it that escrow has not.
type tokenRequest struct {
	*http.Request
	issuer
	agent   string
	byAgent bool
	next    http.RoundTripper

	isJSON     bool
	parameters map[string]any
	swapped    []string // pairs of a real value that was put in, and what the sandbox had there
}

func (r *tokenRequest) refusal(reason string, alert bool) error {
	return &intercept.Refusal{Reason: reason, Flag: "--allow-cred " + r.agent, Alert: alert}
}

func (r *tokenRequest) isAtTokenEndpoint() bool {
	return r.Method == http.MethodPost && r.URL.Path == r.tokenPath && r.URL.RawQuery == ""
}

// readParameters reports whether the body is empty, a form or a JSON object.
func (r *tokenRequest) readParameters() bool {
	r.parameters = map[string]any{}
	if r.Body == nil {
		return true
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, largestMessage))
	switch kind := r.Header.Get("Content-Type"); {
	case err != nil || len(body) == largestMessage || r.Header.Get("Content-Encoding") != "":
		return false
	case len(body) == 0:
		return true
	case strings.HasPrefix(kind, "application/json"), string(body) == "null":
		r.isJSON = true
		return json.Unmarshal(body, &r.parameters) == nil
	case strings.HasPrefix(kind, "application/x-www-form-urlencoded"):
		form, err := url.ParseQuery(string(body))
		for name := range form {
			r.parameters[name] = form.Get(name)
		}
		return err == nil
	}
	return false
}

func (r *tokenRequest) text(name string) (text string, found bool) {
	value, found := r.parameters[name]
	text, _ = value.(string)
	return text, found
}

func (r *tokenRequest) swap(name, real string) {
	if shown, _ := r.text(name); shown != real {
		r.parameters[name], r.swapped = real, append(r.swapped, real, shown)
	}
}

func (r *tokenRequest) body() []byte {
	if r.isJSON {
		body, _ := json.Marshal(r.parameters) // they came from JSON
		return body
	}
	form := url.Values{}
	for name, value := range r.parameters {
		form.Set(name, fmt.Sprint(value))
	}
	return []byte(form.Encode())
}

// A reply is a provider's whole answer, with its real tokens.
type reply struct {
	*http.Response
	body    []byte
	swapped []string
}

func (r *tokenRequest) send(ctx context.Context) (reply, error) {
	request, body := r.Clone(ctx), r.body()
	request.Body, request.ContentLength, request.TransferEncoding = http.NoBody, int64(len(body)), nil
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	request.Header.Del("Range")
	request.Header.Set("Accept-Encoding", "identity")
	response, err := r.next.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, largestMessage))
	return reply{response, answer, r.swapped}, err
}

func (r reply) succeeded() bool { return r.StatusCode/100 == 2 }

// forSandbox returns the reply with what hide gives in place of each token.
func (r reply) forSandbox(hide func(name, value string) string) (*http.Response, error) {
	var document any
	decoder := json.NewDecoder(bytes.NewReader(r.body))
	decoder.UseNumber()
	body := r.body
	switch {
	case decoder.Decode(&document) == nil:
		body, _ = json.Marshal(hideTokens("", document, hide)) // it came from JSON
	case len(body) > 0 && (r.succeeded() || r.Header.Get("Content-Encoding") != ""):
		return nil, errors.New("the answer is no JSON, so escrow cannot take the tokens out of it")
	}
	return withBody(r.Response, []byte(strings.NewReplacer(r.swapped...).Replace(string(body)))), nil
}

func hideTokens(name string, value any, hide func(name, value string) string) any {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			value[key] = hideTokens(key, member, hide)
		}
	case []any:
		for i, item := range value {
			value[i] = hideTokens(name, item, hide)
		}
	case string:
		if plain := squash(name); value != "" && (strings.HasSuffix(plain, "token") || strings.HasSuffix(plain, "key") || strings.HasSuffix(plain, "secret")) {
			return hide(name, value)
		}
	}
	return value
}

func withBody(response *http.Response, body []byte) *http.Response {
	response.Body, response.ContentLength, response.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return response
}
