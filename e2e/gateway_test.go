package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

const allTools = `tools = "allow-all"`

func (c *mcpClient) sh(script string) string { return c.call("sh", toolArguments{"run": script}) }

// deniedErrno is what opening a denied file in the project fails with.
func deniedErrno() string {
	if harness.InCopy() {
		return "ENOENT"
	}
	return "EACCES"
}

func TestGatewayMakesAStepOfEachCall(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("notes", "first\n")
	c := connectMCP(t, m, latestRevision, gatewayTo(sdkServer(), allTools)...)
	// Calls that change nothing lie between the others, since they take a shorter way.
	for _, script := range []string{"mkdir d", "echo 1 >d/a", "echo 2 >d/a", "rm d/a"} {
		for range 3 {
			c.want(c.sh("cat notes"), "first")
		}
		c.sh(script)
	}
	want := `1 sh {"run":"mkdir d"}: added d` + "\n" + `2 sh {"run":"echo 1 \u003ed/a"}: added a` + "\n" +
		`3 sh {"run":"echo 2 \u003ed/a"}: modified a` + "\n" + `4 sh {"run":"rm d/a"}: deleted a`
	if got := strings.ReplaceAll(stepLines(m, "-s", "mcp", "--level", "strict"), ">", `\u003e`); got != want || m.Exists("d") {
		t.Fatalf("the steps are\n%s\nand should be\n%s", got, want)
	}

	// The next call sees what an editor has saved by rename, and builds on it.
	for range 3 {
		c.sh("cat notes")
	}
	m.Sh("echo second >saved && mv saved notes")
	c.want(c.sh("cat notes && echo third >>notes"), "second")
	m.Escrow("commit", "-s", "mcp").Want(0)
	c.want(m.Read("notes"), "second\nthird\n")
	c.sh("touch late")
	m.Escrow("discard", "-s", "mcp").Want(0)
	c.want(c.sh("ls late || echo gone"), "gone")
}

func TestGatewayFollowsTheHostOutsideTheProject(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "a copy follows only the project")
	m := harness.New(t)
	m.Write("~/notes/todo", "first\n")
	c := connectMCP(t, m, latestRevision, gatewayTo(sdkServer(), allTools)...)
	c.sh("touch ~/notes/todo") // the stage now has a copy, with nothing pending
	for range 5 {
		c.want(c.sh("cat ~/notes/todo"), "first")
	}
	m.Write("~/notes/todo", "second\n")
	c.want(c.sh("cat ~/notes/todo"), "second")
}

func TestGatewayLogsCallsAndRefusals(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	c := connectMCP(t, m, latestRevision, gatewayTo(sdkServer(), `tools.deny = ["secret"]`)...)
	c.call("sh", toolArguments{"run": "true", "password": "hunter2"})
	c.call("secret", nil)
	c.Close()
	log := m.Escrow("log", "-s", "mcp", "--kind", "mcp", "--format", "csv", "--grep", "tools/call").Want(0).Stdout
	c.want(log, `test,mcp,tools/call,"sh {""password"":""[redacted]"",""run"":""true""}",allowed`)
	c.want(log, `test,mcp,tools/call,secret {},denied,mcp.test.tools (--set`)
}

func TestGatewayDirectAndCommit(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	direct := connectMCP(t, m, latestRevision, gatewayTo(sdkServer(), allTools, "--direct")...)
	direct.sh("echo now >a")
	direct.want(m.Read("a"), "now")
	direct.Close()

	// Nothing but the protocol is on the standard output, not even the commit's report.
	argv := gatewayTo([]string{"touch", "b"}, allTools, "--commit")
	m.Escrow(argv[1:]...).Want(0).WantStdout("")
	if !m.Exists("b") {
		t.Fatal("--commit did not commit")
	}
}

func TestGatewayHasASessionOfItsOwn(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	argv := slices.Delete(gatewayTo(sdkServer(), allTools), 2, 4)
	first, second := connectMCP(t, m, latestRevision, argv...), connectMCP(t, m, latestRevision, argv...)
	first.sh("touch mine")
	second.want(second.sh("ls mine || echo apart"), "apart")
	wantStepLines(t, m)
	first.want(m.Escrow("status").Want(0).Stdout, "-mcp-test ")
	first.Close()
	again := connectMCP(t, m, latestRevision, argv...)
	again.want(again.sh("ls"), "mine")
}

func TestGatewayErrors(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	known := []string{"--set", `mcp.b.tools = "deny"`, "--set", `mcp.a.tools = "deny"`}
	for _, prefix := range [][]string{slices.Concat([]string{"gateway"}, known), slices.Concat([]string{"run"}, known, []string{"--", "escrow", "gateway"})} {
		gateway := func(args ...string) harness.Result { return m.Escrow(slices.Concat(prefix, args)...).WantStdout("") }
		gateway("--server", "c", "--", "touch", "ran").Want(125).WantStderr(`no MCP server "c": it names a, b`)
		gateway("--", "true").Want(125).WantStderr("needs --server NAME")
		gateway("--server", "a").Want(125).WantStderr("the server's command")
		gateway("--server", "a", "--", "no-such-server").Want(127).WantStderr("no-such-server")
		gateway("--server", "a", "--", "sh", "-c", "echo banner; echo trouble >&2; exit 4").Want(4).WantStderr("trouble").WantStderr("not JSON")
		// It ignores the end of its input.
		gateway("--server", "a", "--", "sleep", "1000").Want(128 + int(syscall.SIGTERM))
	}
	wantStepLines(t, m)
}

func TestGatewayWhenTheServerEnds(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	c := connectMCP(t, m, latestRevision, gatewayTo(sdkServer(), allTools)...)
	c.want(c.sh("touch last; kill -9 $PPID"), "the server test exited with status 137")
	c.Close()
	c.want(stepLines(m, "-s", "mcp"), `1 sh {"run":"touch last; kill -9 $PPID"}: added last`)

	argv := gatewayTo([]string{"sh", "-c", `trap 'exit 7' TERM; echo '{"jsonrpc":"2.0","method":"notifications/ready"}'; sleep 1000 & wait`}, allTools)
	process := m.Start(m.Command(argv[0], argv[1:]...))
	process.Expect("ready")
	process.Signal(syscall.SIGTERM)
	process.Wait().Want(7)
}

func TestGatewayInsideASandbox(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("id_rsa", "KEY=hunter2\n")
	outer := []string{"escrow", "run", "--set", `mcp.test.tools.deny = ["secret"]`, "--"}
	// The inner flags can narrow the filter, and neither widen it nor send writes to the host.
	inner := gatewayTo(sdkServer(), `tools.deny = ["grow"]`, "--direct")
	m.Escrow(slices.Concat(outer[1:], inner)...).Want(0).WantStdout("").
		WantStderr("has the walls of the sandbox it is in").WantStderr("change no wall and no session: --direct")

	// Most clients pass on little of their environment.
	client := []string{"sh", "-c", `env -i HOME="$HOME" PATH="$PATH" "$@"; exit`, "sh"}
	c := connectMCP(t, m, latestRevision, slices.Concat(outer, client, inner)...)
	for _, hidden := range []string{"secret", "grow"} {
		c.wantAlike(func(tool string) string { return c.call(tool, nil) }, hidden, "absent")
	}
	c.want(c.sh("touch a; cat id_rsa"), map[string]string{"EACCES": "Permission denied", "ENOENT": "No such file"}[deniedErrno()])
	c.Close()
	if c.want(stepLines(m), "added a"); m.Exists("a") {
		t.Fatal("the write reached the host")
	}
	c.want(m.Escrow("log", "--kind", "mcp", "--denied").Want(0).Stdout, "tools/call  secret")
}
