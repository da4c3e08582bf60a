package egress

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	data[0] = 'x' // not a TLS record
	return data
}

func TestHalfCloseBothWays(t *testing.T) {
	serve(t, listen(t, ":80"), func(conn *net.TCPConn) {
		request, _ := io.ReadAll(conn)
		_, _ = conn.Write(request)
	})
	heard := make(chan []byte, 1)
	serve(t, listen(t, ":443"), func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		request, _ := io.ReadAll(conn)
		heard <- request
	})
	b, data := newBox(t, allowing("api.test")), noise(1, 8<<20)

	conn := b.mustDial("api.test:80")
	_, err := conn.Write(data)
	check(t, errors.Join(err, conn.CloseWrite()))
	if reply, err := io.ReadAll(conn); err != nil || !bytes.Equal(reply, data) {
		t.Errorf("after closing its half, the client read %d bytes, %v", len(reply), err)
	}

	conn = b.mustDial("api.test:443")
	_, err = io.ReadAll(conn)
	check(t, err)
	_, err = conn.Write(data)
	check(t, errors.Join(err, conn.Close()))
	if request := <-heard; !bytes.Equal(request, data) {
		t.Errorf("after closing its half, the server read %d bytes", len(request))
	}
}

func TestResetsPassThrough(t *testing.T) {
	serve(t, listen(t, ":80"), func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_, _ = io.WriteString(conn, "too large")
		_ = conn.SetLinger(0)
	})
	ended := make(chan error, 1)
	serve(t, listen(t, ":443"), func(conn *net.TCPConn) {
		_, _ = io.CopyN(conn, conn, 4)
		_, err := io.ReadAll(conn)
		ended <- err
	})
	b := newBox(t, allowing("api.test", "api.test:81"))

	conn := b.mustDial("api.test:80")
	_, err := conn.Write([]byte("x"))
	check(t, err)
	if said, err := io.ReadAll(conn); string(said) != "too large" || !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the client read %q, %v", said, err)
	}

	conn = b.mustDial("api.test:80")
	if _, err := conn.Write(noise(1, 64<<20)); !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.EPIPE) {
		t.Errorf("an upload that the server broke off gave %v", err)
	}
	if said, _ := io.ReadAll(conn); string(said) != "too large" {
		t.Errorf("the server's last words were %q", said)
	}

	conn = b.mustDial("api.test:443")
	wantEcho(t, conn)
	check(t, errors.Join(conn.SetLinger(0), conn.Close()))
	if err := <-ended; !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the server read %v", err)
	}

	b.wantFailure("api.test:81", resetByPeer)
	b.wantEvent("allowed fail api.test:81")
}

func TestSlowPeersHoldUpNobodyElse(t *testing.T) {
	data := noise(2, 12<<20)
	serve(t, listen(t, ":80"), func(conn *net.TCPConn) { _, _ = conn.Write(data) })
	serve(t, listen(t, ":443"), echo)
	b := newBox(t, allowing("api.test"))
	var stalled []net.Conn
	for range maxPipes + 2 {
		stalled = append(stalled, b.mustDial("api.test:80"))
	}
	eventually(t, "every pipe is held", func() bool {
		b.copier.mu.Lock()
		defer b.copier.mu.Unlock()
		return b.copier.open == maxPipes && len(b.copier.idle) == 0
	})
	wantEcho(t, b.mustDial("api.test:443"))

	// What was left in the pipes of those who hang up must not reach the others.
	var readers sync.WaitGroup
	for i, conn := range stalled {
		if i%4 != 0 {
			conn.Close()
			continue
		}
		readers.Go(func() {
			if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, data) {
				t.Errorf("a slow reader got %d bytes, %v", len(got), err)
			}
		})
	}
	readers.Wait()
}

func TestUrgentDataDoesNotEndAStream(t *testing.T) {
	serve(t, listen(t, ":80"), echo)
	conn := newBox(t, allowing("api.test")).mustDial("api.test:80")
	wantEcho(t, conn)
	check(t, withFD(conn, func(fd int) error { return unix.Sendto(fd, []byte("!"), unix.MSG_OOB, nil) }))
	wantEcho(t, conn)
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	heard := make(chan string, 1)
	serve(t, listen(t, ":80"), func(conn *net.TCPConn) {
		request, _ := io.ReadAll(conn)
		heard <- string(request)
	})
	b := newBox(t, allowing("api.test"))
	conn := b.mustDial("api.test:80")
	_, err := io.WriteString(conn, "goodbye")
	check(t, errors.Join(err, conn.Close()))
	b.Close()
	eventually(t, "the server is reached", func() bool { return len(heard) > 0 })
	if got := <-heard; got != "goodbye" {
		t.Errorf("the server heard %q", got)
	}
}
