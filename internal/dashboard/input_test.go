package dashboard

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestArgvOf(t *testing.T) {
	for line, want := range map[string][]string{
		" ":                              nil,
		`claude -p "fix it's bug" --x=1`: {"claude", "-p", "fix it's bug", "--x=1"},
		`printf  '' 'a $b'c`:             {"printf", "", "a $bc"},
	} {
		if got := argvOf(line); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	for _, line := range []string{"a && b", "ls *.go", `echo "$HOME"`, "X=1 make", "cat ~/x", "echo 'open"} {
		if got := argvOf(line); !slices.Equal(got, []string{"sh", "-c", line}) {
			t.Errorf("%s needs a shell, and got %q", line, got)
		}
	}
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	s, err := Listen(Config{TokenOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	go s.Serve(t.Context())
	host := "Host: " + s.address.String() + "\r\n"
	post := "POST / HTTP/1.1\r\n" + host + "Origin: http://" + s.address.String() + "\r\n"
	for raw, want := range map[string]int{
		"GET /?x=%C3%A9 HTTP/1.1\r\n" + host: http.StatusOK,
		post:                                 http.StatusOK,
		"OPTIONS * HTTP/1.1\r\n" + host:      http.StatusBadRequest,
		"GET / HTTP/1.0\r\n" + host:          http.StatusBadRequest,
		"GET http://" + s.address.String() + "/ HTTP/1.1\r\n" + host: http.StatusBadRequest,
		"GET /?%zz HTTP/1.1\r\n" + host:                              http.StatusBadRequest,
		post + "Transfer-Encoding: chunked\r\n\r\n0\r\n":             http.StatusBadRequest,
		post + "Content-Length: 1\r\nContent-Length: 2\r\n":          http.StatusBadRequest,
		post + "Content-Length: -1\r\n":                              http.StatusBadRequest,
		post + "Content-Length : 1\r\n":                              http.StatusBadRequest,
		post + "Content-Length: 1048577\r\n":                         http.StatusBadRequest,
		post + "Host: elsewhere.test\r\n":                            http.StatusBadRequest,
		post + "Origin: http://elsewhere.test\r\n":                   http.StatusForbidden,
		post + strings.Repeat("A: b\r\n", maxHeader/5):               http.StatusRequestHeaderFieldsTooLarge,
	} {
		if got, err := statusFor(s, raw+"\r\n"); got != want {
			t.Errorf("%.200q: got %d and %v, want %d", raw, got, err, want)
		}
	}
}

func statusFor(s *Server, request string) (int, error) {
	conn, err := net.Dial("tcp", s.address.String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
