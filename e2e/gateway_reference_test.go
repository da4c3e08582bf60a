package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// .ci/mcp installs these two servers.

func TestGatewayToTheFilesystemServer(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "mcp-server-filesystem")
	m := harness.New(t)
	m.Write("id_rsa", "KEY=hunter2\n")
	server := []string{"mcp-server-filesystem", "."}
	readSecret := func(c *mcpClient) string { return c.call("read_text_file", toolArguments{"path": "id_rsa"}) }
	bare := connectMCP(t, m, latestRevision, server...)
	bare.want(readSecret(bare), "hunter2")

	c := connectMCP(t, m, latestRevision, gatewayTo(server, `tools.deny = ["move_file"]`)...)
	c.want(readSecret(c), deniedErrno())
	c.want(c.call("write_file", toolArguments{"path": "a", "content": "one\n"}), "Successfully")
	c.want(c.call("read_text_file", toolArguments{"path": "a"}), "one")
	c.want(c.call("edit_file", toolArguments{"path": "a", "edits": []any{toolArguments{"oldText": "one", "newText": "two"}}}), "+two")
	c.wantAlike(func(tool string) string {
		return c.call(tool, toolArguments{"source": "a", "destination": "b"})
	}, "move_file", "shred_file")
	c.Close()

	steps := strings.Split(stepLines(m, "-s", "mcp"), "\n")
	if len(steps) != 2 || !strings.HasPrefix(steps[0], "1 write_file {") || !strings.HasPrefix(steps[1], "2 edit_file {") || m.Exists("a") {
		t.Fatalf("the steps are %q, and the host has the file: %v", steps, m.Exists("a"))
	}
	m.Escrow("commit", "-s", "mcp", "--upto", "1").Want(0)
	c.want(m.Read("a"), "one")
}

func TestGatewayToTheEverythingServer(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "mcp-server-everything")
	m := harness.New(t)
	const (
		document = "demo://resource/static/document/architecture.md"
		template = "demo://resource/dynamic/blob/{resourceId}"
		sample   = "trigger-sampling-request"
		elicit   = "trigger-elicitation-request"
	)
	server := []string{"mcp-server-everything"}
	aliases := []string{document, "DEMO://resource/static/document/architecture.md", "demo://resource/static/x/../document/architecture.md", "demo://resource/dynamic/blob/1"}
	complete := func(c *mcpClient, uri string) string {
		_, err := c.Complete(t.Context(), &mcp.CompleteParams{Ref: &mcp.CompleteReference{Type: "ref/resource", URI: uri}, Argument: mcp.CompleteParamsArgument{Name: "resourceId", Value: "1"}})
		return fmt.Sprint(err)
	}
	subscribe := func(c *mcpClient, uri string) string {
		return fmt.Sprint(c.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}))
	}

	open := connectMCP(t, m, latestRevision, gatewayTo(server,
		`tools = "allow-all", prompts = "allow-all", resources = "allow-all", sampling = "allow", elicitation = "allow"`)...)
	// The server adds these two once it has seen the client's capabilities.
	m.Await("the whole list", func() bool { return slices.Contains(open.listing(), sample) && slices.Contains(open.listing(), elicit) })
	all := open.listing()
	open.want(open.call(sample, toolArguments{"prompt": "hello"}), "sampled")
	open.want(open.call(elicit, nil), "decline")
	open.want(open.call("get-env", nil), "PATH")
	for _, uri := range aliases {
		open.want(open.read(uri), succeeded)
	}
	open.want(complete(open, template)+subscribe(open, document)+open.prompt("simple-prompt"), succeeded+succeeded+succeeded)
	open.Close()

	c := connectMCP(t, m, latestRevision, gatewayTo(server,
		`tools.deny = ["get-env"], prompts.deny = ["simple-prompt"], resources.deny = ["`+document+`", "`+template+`"]`)...)
	c.want(c.call("echo", toolArguments{"message": "héllo\n"}), "Echo: héllo\n")
	shown := c.listing()
	for _, hidden := range []string{"get-env", "simple-prompt", document, template, sample, elicit} {
		if !slices.Contains(all, hidden) || slices.Contains(shown, hidden) {
			t.Errorf("%s: the whole list is %q, and the filtered one %q", hidden, all, shown)
		}
	}
	c.wantAlike(func(tool string) string { return c.call(tool, nil) }, "get-env", "get-nothing")
	c.wantAlike(c.prompt, "simple-prompt", "no-prompt")
	for _, uri := range aliases {
		c.wantAlike(c.read, uri, "demo://nothing")
	}
	c.wantAlike(func(uri string) string { return subscribe(c, uri) }, document, "demo://nothing")
	c.wantAlike(func(uri string) string { return complete(c, uri) }, template, "demo://nothing/{id}")
	const text = "demo://resource/dynamic/text/"
	c.want(c.read(text+"1")+subscribe(c, text+"1")+complete(c, text+"{resourceId}"), succeeded+succeeded+succeeded)
}
