package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/policy"
)

const callOK = `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"ok"}}`

var unreadable = []struct {
	name, line, id string
	code           int
	why            string
}{
	{"batch", "[" + callOK + "]", "null", codeInvalid, "batches"},
	{"not JSON", "hello", "null", codeParse, "not JSON"},
	{"two in a line", callOK + callOK, "null", codeParse, "not JSON"},
	{"cut short", callOK[:40], "null", codeParse, "not JSON"},
	{"far apart", "{}" + strings.Repeat(" ", 5000) + "x", "null", codeParse, "not JSON"},
	{"NaN", request("7", methodCall, `{"name":"ok","arguments":{"n":NaN}}`), "7", codeParse, "not JSON"},
	{"not UTF-8", request("7", methodCall, "{\"name\":\"o\xffk\"}"), "7", codeParse, "not JSON"},
	{"byte order mark", "\xef\xbb\xbf" + callOK, "null", codeParse, "not JSON"},
	{"scalar", "42", "null", codeInvalid, "must be an object"},
	{"carriage return", request("7", "ping", "{\"a\":\r"+callOK+"\r}"), "7", codeInvalid, "carriage return"},
	{"no version", `{"id":7,"method":"ping"}`, "7", codeInvalid, "jsonrpc"},
	{"two methods", `{"jsonrpc":"2.0","id":7,"method":"tools/call","method":"ping"}`, "7", codeInvalid, "twice"},
	{"two ids", `{"jsonrpc":"2.0","id":7,"id":8,"method":"ping"}`, "null", codeInvalid, "twice"},
	{"cased method", `{"jsonrpc":"2.0","id":7,"method":"ping","Method":"tools/call"}`, "7", codeInvalid, "spelled"},
	{"long s", `{"jsonrpc":"2.0","id":7,"method":"ping","paramſ":{}}`, "7", codeInvalid, "spelled"},
	{"dotless i", `{"jsonrpc":"2.0","ıd":7,"method":"notifications/initialized"}`, "null", codeInvalid, "spelled"},
	{"two names", request("7", methodCall, `{"name":"secret","name":"ok"}`), "7", codeInvalid, "twice"},
	{"escaped twin", request("7", methodCall, `{"n\u0061me":"secret","name":"ok"}`), "7", codeInvalid, "twice"},
	{"cased name", request("7", methodCall, `{"name":"ok","NAME":"secret"}`), "7", codeInvalidParams, "spelled"},
	{"name to a NUL", request("7", methodCall, `{"name":"ok","name\u0000":"secret"}`), "7", codeInvalidParams, "spelled"},
	{"two arguments", request("7", methodCall, `{"name":"ok","arguments":[{"a":1,"a":2}]}`), "7", codeInvalid, "twice"},
	{"name in an array", request("7", methodCall, `{"name":["secret"]}`), "7", codeInvalidParams, "string"},
	{"params by position", request("7", methodCall, `["secret"]`), "7", codeInvalid, "object"},
	{"null id", request("null", methodCall, `{"name":"ok"}`), "null", codeInvalid, "id must"},
	{"fractional id", request("1.5", methodCall, `{"name":"ok"}`), "null", codeInvalid, "id must"},
	{"call and result", `{"jsonrpc":"2.0","id":7,"method":"tools/call","result":{}}`, "7", codeInvalid, "one of"},
	{"unknown method", request("7", "Tools/Call", `{"name":"secret"}`), "7", codeNoMethod, "cannot filter"},
	{"too deep", request("7", "ping", strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)), "7", codeParse, "not JSON"},
}

func TestUnreadableFramesNeverReachTheServer(t *testing.T) {
	for _, c := range unreadable {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, policy.Server{Tools: everything})
			r.client.send(c.line)
			r.client.wantError(c.id, c.code, c.why)
			r.wantSilence()
			if last := r.events[len(r.events)-1]; last.Verdict != audit.Denied || !strings.Contains(last.Rule, c.why) {
				t.Errorf("logged %+v", last)
			}
			r.up(callOK)
		})
	}
}

func TestCallWithoutIDIsDropped(t *testing.T) {
	r := newRig(t, policy.Server{Tools: everything})
	r.client.send(notification(methodCall, `{"name":"ok"}`))
	r.wantSilence()
	r.wantRefusal(methodCall, "needs an id")
	r.server.send(notification("sampling/createMessage", `{}`))
	r.wantSilence()
	r.wantRefusal("sampling/createMessage", "needs an id")
}

func TestFrameLimit(t *testing.T) {
	// The id comes last, as the TypeScript SDK writes it.
	padded := func(start string, size int) string {
		const end = `"},"jsonrpc":"2.0","id":7}`
		return start + strings.Repeat("x", size-len(start)-len(end)) + end
	}
	const call, answer = `{"method":"tools/call","params":{"name":"ok","pad":"\"}`, `{"result":{"pad":"`
	r := newRig(t, policy.Server{Tools: everything})
	r.client.send(padded(call, MaxFrame+1))
	if first := r.client.next(); !strings.Contains(first, `"id":7`) { // the end came too late for the first refusal
		r.client.wantError("7", codeInvalid, "16 MiB")
	}
	r.up(padded(call, MaxFrame))
	r.server.send(padded(answer, MaxFrame+1))
	r.client.wantError("7", codeInternal, "16 MiB")
	r.wantSilence()
}

func TestUnreadableServerOutput(t *testing.T) {
	r := newRig(t, policy.Server{Tools: except("secret")})
	const list = `{"tools":[{"name":"secret"}]}`
	for _, line := range []string{"Listening on stdio", result("99", list), "[" + result("1", list) + "]"} {
		r.server.send(line)
		r.wantSilence()
		r.wantRefusal("message", "")
	}
	for _, line := range []string{
		result("1", `{"tools":[],"Tools":[{"name":"secret"}]}`),
		result("1", `{"tools":[{"name":"secret"}],"tools":[]}`),
		result("1", `{"tools":{"0":{"name":"secret"}}}`),
		`{"jsonrpc":"2.0","id":1,"result":` + list + `,"result":{}}`,
	} {
		r.up(request("1", "tools/list", `{}`))
		r.server.send(line)
		r.client.wantError("1", codeInternal, "the server's answer was refused")
	}
}

func TestIDKey(t *testing.T) {
	for _, same := range [][2]string{{"1", "1.0"}, {"0", "-0"}, {"100", "1e2"}, {`"a"`, `"\u0061"`}, {`""`, `""`}} {
		if a, b := idKey(rawJSON(same[0])), idKey(rawJSON(same[1])); a != b || a == "" {
			t.Errorf("%v: %q and %q", same, a, b)
		}
	}
	if idKey(rawJSON("1")) == idKey(rawJSON(`"1"`)) {
		t.Error("a string is taken for a number")
	}
}

// FuzzFraming holds the gateway to a second opinion: encoding/json, which ignores case and takes the last of two keys.
func FuzzFraming(f *testing.F) {
	for _, c := range unreadable[:len(unreadable)-1] {
		f.Add([]byte(c.line + "\n" + callOK))
	}
	f.Add([]byte(request(`"a\\"`, methodCall, `{"name":"secret"}`) + "\r\n\n " + result("0", `{"tools":[{"name":"secret"}, {"name":"ok"}]}`)))
	f.Add([]byte(request("1", "initialize", `{"capabilities":{"sampling":{},"roots":[1,true]}}`) + "\n" + request("2", "sampling/createMessage", `{}`)))
	rules, err := Compile("s", policy.Server{Tools: except("secret")})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		checkSplitting(t, stream)
		var toServer, toClient bytes.Buffer
		fresh := func(toServer, toClient io.Writer) *gateway {
			return newGateway(Config{In: bytes.NewReader(stream), Out: toClient, Rules: rules, Record: func(audit.Event) {}, Notice: func(string, ...any) {}}, toServer, func() {})
		}
		up := fresh(&toServer, io.Discard)
		up.initialized = true
		up.catalogue.add(tools, "ok", false)
		up.catalogue.add(tools, "secret", false)
		up.timeout = 0
		up.serveClient(nil)
		for _, m := range secondOpinion(t, toServer.Bytes()) {
			if m.Method == methodCall && (m.Params.Name != "ok" || m.ID == nil) || m.Method == "initialize" && m.Params.Capabilities.Sampling != nil {
				t.Errorf("the server got %s", toServer.Bytes())
			}
		}

		down := fresh(io.Discard, &toClient)
		down.pending.add(&call{id: rawJSON("0"), method: tools.listMethod})
		readFrames(bytes.NewReader(stream), MaxFrame, down.fromServer)
		for _, m := range secondOpinion(t, toClient.Bytes()) {
			if strings.HasPrefix(m.Method, sampling) || strings.Contains(fmt.Sprint(m.Result.Tools), "{secret}") {
				t.Errorf("the client got %s", toClient.Bytes())
			}
		}
	})
}

type laxMessage struct {
	ID     any
	Method string
	Params struct {
		Name         string
		Capabilities struct{ Sampling any }
	}
	Result struct{ Tools []struct{ Name string } }
}

func secondOpinion(t *testing.T, stream []byte) (messages []laxMessage) {
	for _, line := range bytes.FieldsFunc(stream, func(c rune) bool { return c == '\n' || c == '\r' }) {
		if !json.Valid(line) {
			t.Errorf("passed on %q", line)
		}
		var m laxMessage
		_ = json.Unmarshal(line, &m) // it fills in what fits
		messages = append(messages, m)
	}
	return messages
}

func TestALongLineIsRefusedBeforeItEnds(t *testing.T) {
	pad := strings.Repeat("x", MaxFrame)
	r := newRig(t, policy.Server{Tools: everything})
	r.client.write(`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"pad":"` + pad)
	r.client.wantError("7", codeInvalid, "16 MiB")
	r.client.send(`"}}`)

	r.client.write(`{"method":"tools/call","params":{"pad":"` + pad)
	r.client.wantError("null", codeInvalid, "16 MiB")
	r.client.send(`"},"jsonrpc":"2.0","id":8}`)
	r.client.wantError("8", codeInvalid, "16 MiB")

	r.up(callOK)
	r.server.write(`{"jsonrpc":"2.0","id":7,"result":{"pad":"` + pad)
	r.client.wantError("7", codeInternal, "16 MiB")
	r.server.send(`"}}`)
	r.wantSilence()
}

func checkSplitting(t *testing.T, stream []byte) {
	const limit = 100
	var got, want []string
	readFrames(iotest.HalfReader(bytes.NewReader(stream)), limit, func(f frame) {
		if parse(f); !f.tooLong {
			got = append(got, string(f.line))
		}
	})
	for line := range strings.SplitSeq(string(stream), "\n") {
		if len(line) <= limit && strings.Trim(line, whitespace) != "" {
			want = append(want, line)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("frames %q, want %q", got, want)
	}
}
