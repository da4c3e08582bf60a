package e2e

import (
	"context"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/scratch"
)

// sdkServer is the command line on which the test binary is a server made with the Go SDK.
func sdkServer() []string { return []string{scratch.Current().Self(), "mcp-server"} }

func init() {
	if len(os.Args) == 2 && os.Args[1] == "mcp-server" {
		_ = newSDKServer().Run(context.Background(), &mcp.StdioTransport{})
		os.Exit(0)
	}
}

type toolArguments = map[string]any

func newSDKServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{PageSize: 1})
	say := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	tool := func(name string, do func(*mcp.CallToolRequest, toolArguments) *mcp.CallToolResult) {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, request *mcp.CallToolRequest, arguments toolArguments) (*mcp.CallToolResult, any, error) {
			return do(request, arguments), nil, nil
		})
	}
	shell := func(_ *mcp.CallToolRequest, arguments toolArguments) *mcp.CallToolResult {
		output, _ := exec.Command("sh", "-c", fmt.Sprint(arguments["run"])).CombinedOutput()
		return say(string(output))
	}
	tool("sh", shell)
	tool("secret", shell)
	tool("grow", func(*mcp.CallToolRequest, toolArguments) *mcp.CallToolResult {
		tool("later", shell)
		tool("secret_later", shell)
		return say("grown")
	})
	for name, question := range map[string]mcp.InputRequest{
		"sample": &mcp.CreateMessageParams{MaxTokens: 1}, //nolint:staticcheck // deprecated, but servers still ask for it
		"elicit": &mcp.ElicitParams{Message: "well?", RequestedSchema: map[string]any{"type": "object"}},
	} {
		// Under the older revisions, the SDK turns this result into a request of the server's.
		tool(name, func(request *mcp.CallToolRequest, _ toolArguments) *mcp.CallToolResult {
			if len(request.Params.InputResponses) > 0 {
				return say("answered")
			}
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": question}}
		})
	}
	read := func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "text"}}}, nil
	}
	for _, name := range []string{"open", "secret"} {
		server.AddResource(&mcp.Resource{Name: name, URI: "test://" + name}, read)
		server.AddResourceTemplate(&mcp.ResourceTemplate{Name: name, URITemplate: "test://" + name + "/{id}"}, read)
		server.AddPrompt(&mcp.Prompt{Name: name}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{}}, nil
		})
	}
	return server
}

// mcpClient is the Go SDK's client. It offers sampling and elicitation.
type mcpClient struct {
	*mcp.ClientSession
	t           *testing.T
	asked       chan string
	listChanged chan struct{}
}

const latestRevision, handshakeRevision = "2026-07-28", "2025-11-25"

func connectMCP(t *testing.T, m *harness.Machine, revision string, argv ...string) *mcpClient {
	t.Helper()
	c := &mcpClient{t: t, asked: make(chan string, 100), listChanged: make(chan struct{}, 100)}
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		CreateMessageHandler: func(context.Context, *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) { //nolint:staticcheck // deprecated, but servers still ask for it
			c.asked <- "sampling"
			return &mcp.CreateMessageResult{Role: "assistant", Model: "none", Content: &mcp.TextContent{Text: "sampled"}}, nil //nolint:staticcheck // deprecated, but servers still ask for it
		},
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			c.asked <- "elicitation"
			return &mcp.ElicitResult{Action: "decline"}, nil
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { c.listChanged <- struct{}{} },
	})
	cmd := m.Command(argv[0], argv[1:]...)
	cmd.Stderr = t.Output()
	var err error
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}
	if c.ClientSession, err = client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// gatewayTo is the command line of a gateway in the session "mcp". table holds the keys of its [mcp.test].
func gatewayTo(server []string, table string, flags ...string) []string {
	return slices.Concat([]string{"escrow", "gateway", "-s", "mcp", "--server", "test", "--set", "mcp.test = {" + table + "}"}, flags, []string{"--"}, server)
}

// call returns the tool's text, or the error.
func (c *mcpClient) call(tool string, arguments toolArguments) string {
	if arguments == nil {
		arguments = toolArguments{}
	}
	result, err := c.CallTool(c.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return err.Error()
	}
	var said strings.Builder
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			said.WriteString(text.Text)
		}
	}
	return said.String()
}

func (c *mcpClient) read(uri string) string {
	_, err := c.ReadResource(c.t.Context(), &mcp.ReadResourceParams{URI: uri})
	return fmt.Sprint(err)
}

func (c *mcpClient) prompt(name string) string {
	_, err := c.GetPrompt(c.t.Context(), &mcp.GetPromptParams{Name: name})
	return fmt.Sprint(err)
}

// succeeded is what read and prompt return without an error.
const succeeded = "<nil>"

// listing names all that the client is shown, through every page.
func (c *mcpClient) listing() []string {
	ctx := c.t.Context()
	return slices.Concat(
		listed(c.t, c.Tools(ctx, nil), func(tool *mcp.Tool) string { return tool.Name }),
		listed(c.t, c.Prompts(ctx, nil), func(prompt *mcp.Prompt) string { return prompt.Name }),
		listed(c.t, c.Resources(ctx, nil), func(resource *mcp.Resource) string { return resource.URI }),
		listed(c.t, c.ResourceTemplates(ctx, nil), func(template *mcp.ResourceTemplate) string { return template.URITemplate }))
}

func listed[T any](t *testing.T, items iter.Seq2[T, error], name func(T) string) (names []string) {
	for item, err := range items {
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, name(item))
	}
	return names
}

func (c *mcpClient) want(got, part string) {
	c.t.Helper()
	if !strings.Contains(got, part) {
		c.t.Fatalf("got %q, want %q in it", got, part)
	}
}

// wantAlike checks that a hidden name gets the refusal that a made-up one does.
func (c *mcpClient) wantAlike(ask func(name string) string, hidden, madeUp string) {
	c.t.Helper()
	got := ask(hidden)
	if other := strings.ReplaceAll(ask(madeUp), madeUp, hidden); got != other || !strings.Contains(got, "Unknown ") {
		c.t.Fatalf("the hidden name gets %q, and one that does not exist %q", got, other)
	}
}

func TestGatewayBetweenTheGoSDKs(t *testing.T) {
	for _, revision := range []string{latestRevision, handshakeRevision, "2025-06-18"} {
		t.Run(revision, func(t *testing.T) {
			t.Parallel()
			m := harness.New(t)
			open := connectMCP(t, m, revision, gatewayTo(sdkServer(),
				`tools = "allow-all", prompts = "allow-all", resources = "allow-all", sampling = "allow", elicitation = "allow"`)...)
			open.want(open.InitializeResult().ProtocolVersion, revision)
			if got, want := open.listing(), connectMCP(t, m, revision, sdkServer()...).listing(); !slices.Equal(got, want) {
				t.Fatalf("listed %q, and without the gateway %q", got, want)
			}
			open.want(open.call("secret", toolArguments{"run": "echo ran"}), "ran")
			open.want(open.read("test://secret/1"), succeeded)
			open.want(open.prompt("secret"), succeeded)
			open.want(open.call("sample", nil)+<-open.asked, "answeredsampling")
			open.want(open.call("elicit", nil)+<-open.asked, "answeredelicitation")
			open.Close()

			c := connectMCP(t, m, revision, gatewayTo(sdkServer(),
				`tools.deny = ["/secret.*/"], prompts.allow = ["/o.*/"], resources.deny = ["test://secret", "test://secret/{id}"]`)...)
			// These come before any list, so the gateway has to ask for itself.
			c.want(c.call("sh", toolArguments{"run": "echo ran"}), "ran")
			c.want(c.prompt("open")+c.read("test://open")+c.read("test://open/1"), succeeded+succeeded+succeeded)
			touch := func(tool string) string { return c.call(tool, toolArguments{"run": "touch reached"}) }
			c.wantAlike(touch, "secret", "absent")
			c.wantAlike(c.prompt, "secret", "other")
			c.wantAlike(c.read, "test://secret", "test://absent")
			c.wantAlike(c.read, "test://secret/1", "test://absent/1")
			if got, want := strings.Join(c.listing(), " "), "elicit grow sample sh open test://open test://open/{id}"; got != want {
				t.Fatalf("listed %q, want %q", got, want)
			}

			c.want(c.call("grow", nil), "grown")
			m.Await("the list to change", func() bool { return len(c.listChanged) > 0 })
			c.want(strings.Join(c.listing(), " "), "grow later sample sh open")
			c.want(c.call("later", toolArguments{"run": "echo ran"}), "ran")
			c.wantAlike(touch, "secret_later", "absent")

			c.want(c.call("sample", nil), "sampling")
			c.want(c.call("elicit", nil), "elicitation")
			if steps := stepLines(m, "-s", "mcp"); len(c.asked) > 0 || steps != "" {
				t.Fatalf("the client was asked %d times, and the steps are %q", len(c.asked), steps)
			}
		})
	}
}
