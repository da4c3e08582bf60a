package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// tape is a connection that plays some bytes and records what is written.
type tape struct {
	net.Conn
	play     io.Reader
	recorded bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.play.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.recorded.Write(p) }

func realHello(name string) []byte {
	conn := &tape{play: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() // nobody answers
	return conn.recorded.Bytes()
}

func inRecords(handshake []byte, size int) (records []byte) {
	for part := range slices.Chunk(handshake, size) {
		records = append(append(records, recordHandshake, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

func helloWith(extensions ...[]byte) []byte {
	all := slices.Concat(extensions...)
	body := slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0x13, 1, 1, 0, 0, byte(len(all))}, all)
	return inRecords(append([]byte{typeClientHello, 0, 0, byte(len(body))}, body...), maxRecord)
}

func TestOpenings(t *testing.T) {
	hello := realHello("api.test")
	nameA, nameB := []byte{0, 0, 0, 6, 0, 4, 0, 0, 1, 'a'}, []byte{0, 0, 0, 6, 0, 4, 0, 0, 1, 'b'}
	for title, c := range map[string]struct {
		sent []byte
		name string
		err  error
	}{
		"a real hello":     {hello, "api.test", nil},
		"in tiny records":  {inRecords(hello[recordHeaderSize:], 3), "api.test", nil},
		"with no name":     {realHello(""), "", nil},
		"a small hello":    {helloWith(nameA), "a", nil},
		"not TLS":          {[]byte("SSH-2.0-x\r\n"), "", nil},
		"one odd byte":     {[]byte{recordHandshake}, "", nil},
		"nothing":          {nil, "", io.EOF},
		"cut short":        {hello[:100], "", errBadHello},
		"two names":        {helloWith(nameA, nameB), "", errBadHello},
		"after an alert":   {append([]byte{21, 3, 1, 0, 2, 1, 0}, hello...), "", errBadHello},
		"an empty record":  {append([]byte{recordHandshake, 3, 1, 0, 0}, hello...), "", errBadHello},
		"an endless hello": {inRecords(append([]byte{typeClientHello, 1, 0, 0}, make([]byte, 1<<16)...), maxRecord), "", errBadHello},
	} {
		rest := bytes.NewBuffer(c.sent)
		got, err := readPreamble(iotest.OneByteReader(rest))
		if got.serverName != c.name || !errors.Is(err, c.err) || err == nil && !bytes.Equal(append(got.bytes, rest.Bytes()...), c.sent) {
			t.Errorf("%s: name %q, %d bytes, %v", title, got.serverName, len(got.bytes), err)
		}
	}
}

// FuzzOpening checks that whatever is let through, a real server reads the same name in it.
func FuzzOpening(f *testing.F) {
	f.Add(realHello("api.test"))
	f.Add(inRecords(helloWith([]byte{0, 0, 0, 6, 0, 4, 0, 0, 1, 'a'})[recordHeaderSize:], 7))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		got, err := readPreamble(bytes.NewReader(sent))
		if err != nil {
			return
		}
		if !bytes.HasPrefix(sent, got.bytes) {
			t.Fatalf("passed on %x", got.bytes)
		}
		_ = tls.Server(&tape{play: bytes.NewReader(sent)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName != got.serverName {
				t.Errorf("the relay read %q and the server %q", got.serverName, hello.ServerName)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}
