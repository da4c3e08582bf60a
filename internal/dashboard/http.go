package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

const (
	maxHeader = 64 << 10 // browsers send the cookies of other local servers too
	maxBody   = 1 << 20
)

// statusError gives an error another HTTP status than 422, which is that of an action that failed.
type statusError struct {
	status int
	error
}

func (e statusError) Unwrap() error { return e.error }

func refuse(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

// request is one whose form has been checked, with its query parsed.
type request struct {
	*http.Request
	query url.Values
}

// checkForm refuses whatever a browser would not send for this page.
func checkForm(r *http.Request) (*request, error) {
	// Only HTTP/1.1 lets a client tell a response that was cut short from a whole one.
	if !r.ProtoAtLeast(1, 1) || r.Method != http.MethodGet && r.Method != http.MethodPost || !strings.HasPrefix(r.RequestURI, "/") {
		return nil, refuse(http.StatusBadRequest, "only GET and POST of HTTP/1.1 are served")
	}
	if r.ContentLength < 0 || r.ContentLength > maxBody {
		return nil, refuse(http.StatusBadRequest, "a body needs a Content-Length of at most %d bytes", maxBody)
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, statusError{http.StatusBadRequest, err}
	}
	return &request{r, query}, nil
}

// number reads a parameter that is a count or an index.
func (r *request) number(name string, otherwise int) int {
	if value, err := strconv.ParseUint(r.query.Get(name), 10, 31); err == nil {
		return int(value)
	}
	return otherwise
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

// send breaks the connection if the body fails, so that the client knows.
func (r response) send(w http.ResponseWriter, status int) {
	for name, value := range securityHeaders {
		w.Header().Set(name, value)
	}
	w.Header().Set("Content-Type", r.contentType)
	w.WriteHeader(status)
	if err := r.write(w); err != nil {
		panic(http.ErrAbortHandler)
	}
}

type handler func(*request) (response, error)

// get makes a handler that answers in JSON.
func get(handle func(*request) (any, error)) handler {
	return func(r *request) (response, error) {
		value, err := handle(r)
		if err != nil {
			return response{}, err
		}
		body, err := json.Marshal(value)
		return fixed("application/json", body), err
	}
}

// post makes a handler that takes JSON and answers in JSON.
func post[In any](handle func(In) (any, error)) handler {
	return get(func(r *request) (any, error) {
		var in In
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = json.Unmarshal(body, &in)
		}
		if err != nil {
			return nil, statusError{http.StatusBadRequest, err}
		}
		return handle(in)
	})
}

func failure(err error) (_ response, status int) {
	status = http.StatusUnprocessableEntity
	if refusal, ok := errors.AsType[statusError](err); ok {
		status = refusal.status
	} else if errors.Is(err, session.ErrChanged) {
		status = http.StatusConflict
	}
	body, _ := json.Marshal(map[string]string{"error": text.EscapeLines(err.Error()), "hint": text.EscapeLines(hint.Of(err))}) // strings cannot fail
	return fixed("application/json", body), status
}
