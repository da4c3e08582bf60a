package keeper

import (
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/wire"
)

// The two requests that come from inside the sandbox, and the keeper's side of them.

// LogCall adds an MCP event to the audit log, for a gateway inside the sandbox.
func LogCall(event audit.Event) error {
	return askFromInside(kindCall, func(w *wire.Writer) {
		w.String(event.Process)
		w.String(event.Op)
		w.String(event.Target)
		w.String(event.Rule)
		w.Bool(event.Verdict == audit.Denied)
	})
}

// Step starts a new step from inside the sandbox.
func Step(label string) error {
	return askFromInside(kindStep, func(w *wire.Writer) { w.String(label) })
}

func askFromInside(kind byte, encode func(*wire.Writer)) error {
	own := filepath.Dir(os.Getenv(policy.FileVariable))
	return WithShortPath(own, filepath.Base(sandbox.StepSocket), func(path string) error {
		client, err := dial(path)
		if err != nil {
			return err
		}
		defer client.Close()
		_, err = client.call(kind, func(w *wire.Writer) {
			w.Int(int64(os.Getpid()))
			encode(w)
		})
		return err
	})
}

// acceptSteps serves `escrow step` and gateways. Its callers are in the sandbox, so it takes one small request at a time.
func (k *keeper) acceptSteps(listener *net.UnixListener) {
	acceptEach(listener, func(conn *wire.Conn) {
		defer conn.Close()
		conn.Limit = 1 << 20
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		request, err := conn.Receive()
		request.Close()
		if err != nil {
			return
		}
		claimed, pid := int(request.Int()), peerPID(conn)
		if pid == 0 || pid == os.Getpid() { // the keeper connected for the caller
			pid = claimed
		}
		switch request.Kind {
		case kindStep:
			(&client{conn: conn}).reply(nil, k.relabel(pid, request.String()))
		case kindCall:
			k.logEvent(decodeCall(request.Reader, pid))
			(&client{conn: conn}).reply(nil, nil)
		}
	})
}

// decodeCall takes the sandbox's word for an event, but not for its kind or its time.
func decodeCall(r *wire.Reader, pid int) audit.Event {
	const longest = 1 << 10
	short := func() string { return text.Shorten(r.String(), longest) }
	event := audit.Event{Kind: audit.MCP, PID: pid, Process: short(), Op: short(), Target: r.String(), Rule: short(), Verdict: audit.Allowed}
	if r.Bool() {
		event.Verdict = audit.Denied
	}
	return event
}

func (k *keeper) listenForSteps(path string) error {
	listener, err := listenAt(path)
	if err == nil {
		go k.acceptSteps(listener)
	}
	return err
}
