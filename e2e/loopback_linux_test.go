package e2e

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

func TestLoopbackIsTheSessionsOwn(t *testing.T) {
	harness.NeedRealPaths(t, "with no listener, nothing can listen")
	w := newNetWorld(t, "python3", "ss")
	if w == nil {
		return
	}
	w.listen("unix", "@taken")
	datagrams, err := net.ListenPacket("udp", ":8080")
	w.must(err)
	defer datagrams.Close()
	received := func() bool {
		w.must(datagrams.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
		_, _, err := datagrams.ReadFrom(make([]byte, 1))
		return !errors.Is(err, os.ErrDeadlineExceeded)
	}
	ports := func() []string {
		return strings.Fields(w.Sh("ss -Htln | awk '{print $4}' | sed 's/.*://' | sort -u").Want(0).Stdout)
	}
	hosts := ports()
	w.must(os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte("40000 41999"), 0))

	other := w.Start(w.Command("escrow", "run", "-s", "other", "--", "python3", "-c", `
from socket import *
server, datagrams = create_server(("127.0.0.1", 4226)), socket(type=SOCK_DGRAM)
datagrams.bind(("", 4226))
print("ready", flush=True)
input()
server.setblocking(False)
try: print(server.accept())
except BlockingIOError: print("nobody came")`))
	other.Expect("ready")
	w.Inside("python3 " + scratch.Current().Path("testdata", "loopback.py")).Want(0).WantStdout("16 checks\n")

	// Without a network namespace the server is at some port of the host's, and must not answer there.
	found := slices.DeleteFunc(ports(), func(port string) bool { return slices.Contains(hosts, port) })
	if len(found) > 1 || (len(found) == 1) != harness.InLandlock() {
		t.Errorf("the host has listeners at the new ports %v", found)
	}
	for _, port := range found {
		if _, err := net.DialTimeout("tcp", "127.0.0.1:"+port, 200*time.Millisecond); !os.IsTimeout(err) {
			t.Errorf("the unpublished server's real port gives %v, want no answer", err)
		}
	}
	if _, err := net.Dial("tcp", "127.0.0.1:4226"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("the unpublished port gives %v", err)
	}
	other.Send("")
	other.Wait().Want(0).WantStdout("ready\nnobody came\n")

	const send = `python3 -c 'from socket import *
u = socket(type=SOCK_DGRAM); to = "127.0.0.1", 8080
u.sendto(b"x", to); u.sendmsg([b"x"], [], 0, to); u.connect(to); u.send(b"x")'`
	w.Inside(send, "--net", "allow").Want(0)
	if received() {
		t.Error("a datagram reached the host's server")
	}
	if w.Sh(send).Want(0); !received() {
		t.Error("without a sandbox, no datagram reached the host's server")
	}

	// Each of these would show in the host's tables while the program runs.
	const claim = `python3 -c 'import struct
from socket import *
def attempt(act, *args):
    try: act(*args)
    except OSError as error: print(error.strerror)
four, six, unnamed, deaf = socket(), socket(AF_INET6), socket(AF_UNIX), socket(AF_UNIX)
for member, level, group in (four, IPPROTO_IP, inet_aton("239.1.2.3")), (six, IPPROTO_IPV6, bytes(4) + inet_pton(AF_INET6, "ff02::1234")):
    attempt(member.setsockopt, level, 42, struct.pack("I4xH2x124s", 1, member.family, group))  # MCAST_JOIN_GROUP
deaf.bind("")
unnamed.setsockopt(SOL_SOCKET, SO_PASSCRED, 1)
unnamed.connect_ex(deaf.getsockname())
attempt(unnamed.listen)
print("ready", flush=True)
input()'`
	claimed := func(argv ...string) (shown, output string) {
		program := w.Start(w.Command(argv[0], append(argv[1:], "-c", claim)...))
		program.Expect("ready")
		shown = w.Sh(`(ip maddress; ss -Hx state listening) | grep -Eo '239.1.2.3|ff02::1234|@[0-9a-f]{5} ' | cut -c1 | xargs`).Want(0).Stdout
		program.Send("")
		return shown, program.Wait().Want(0).Stdout
	}
	refusals := harness.ByIsolation("", "Operation not permitted\nOperation not permitted\nInvalid argument\n")
	if shown, output := claimed("escrow", "run", "--", "sh"); shown != "\n" || output != refusals+"ready\n" {
		t.Errorf("the host shows %q, and the program says %q", shown, output)
	}
	if shown, _ := claimed("sh"); shown != "2 f @\n" {
		t.Errorf("without a sandbox, the host shows %q", shown)
	}
}

func TestARaceReachesNoServerOfTheHost(t *testing.T) {
	harness.NeedRealPaths(t, "with no listener, nothing can listen")
	w := newNetWorld(t, "python3")
	if w == nil {
		return
	}
	tcp, abstract := w.listen("tcp", ":8081"), w.listen("unix", "@taken")
	udp, err := net.ListenPacket("udp", ":8081")
	w.must(err)
	defer udp.Close()
	reached := func() []bool {
		w.must(udp.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
		_, _, err := udp.ReadFrom(make([]byte, 1))
		return []bool{countConnections(t, tcp) > 0, countConnections(t, abstract) > 0, err == nil}
	}
	race := "python3 " + scratch.Current().Path("testdata", "socketrace.py")
	w.Inside(race).Want(0).WantStdout("3\n")
	if got := reached(); slices.Contains(got, true) {
		t.Errorf("the host's TCP, Unix and UDP servers were reached: %v", got)
	}
	w.Sh(race).Want(0)
	if got := reached(); slices.Contains(got, false) {
		t.Errorf("without a sandbox, the host's TCP, Unix and UDP servers were not all reached: %v", got)
	}
}
