package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/text"
)

const (
	helperMCP     = "mcp-server"
	callsPerTrial = 100
)

// benchGateway times calls that follow each other at once, so that the work after
// an answer counts too, and calls after a pause, which have to wake every process.
func benchGateway(u *user) (err error) {
	server := []string{u.self, helperMCP}
	gateway := func(session string) []string {
		return append([]string{"escrow", "gateway", "-s", session, "--server", "bench", "--set", `mcp.bench.tools.deny = ["/delete_.*/"]`, "--"}, server...)
	}
	type row struct {
		name, tool string
		argv       []string
	}
	rows := []row{{"no gateway", "read", server}, {"escrow gateway", "read", gateway("idle")}}
	for _, staged := range []int{scaled(500), scaled(50_000)} {
		session := "staged-" + strconv.Itoa(staged)
		if err := u.do("escrow", "run", "-s", session, "--", u.self, helperFiles, strconv.Itoa(staged)); err != nil {
			return err
		}
		rows = append(rows, row{"escrow gateway, " + text.Count(staged, "file") + " staged", "read", gateway(session)})
	}
	rows = append(rows, row{"escrow gateway, each call writes a file", "write", gateway("writing")})

	var contenders, paused []contender
	for _, r := range rows {
		client, startErr := u.connect(r.argv)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, client.close()) }()
		contenders = append(contenders, contender{r.name, func() (time.Duration, error) { return client.timeCalls(r.tool, callsPerTrial) }})
		paused = append(paused, contender{r.name, func() (time.Duration, error) {
			time.Sleep(30 * time.Millisecond)
			return client.timeCalls(r.tool, 1)
		}})
	}
	if err := compare("One MCP tool call that changes no file", 21, contenders...); err != nil {
		return err
	}
	if err := compare("The same after a pause", 101, paused[:2]...); err != nil {
		return err
	}
	if err := u.do("escrow", "show", "-s", "writing", "--step", strconv.Itoa(callsPerTrial), "written"); err != nil {
		return fmt.Errorf("the calls did not become steps: %w", err)
	}
	return nil
}

type mcpClient struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	answers *bufio.Reader
	sent    int
}

func (u *user) connect(argv []string) (*mcpClient, error) {
	c := &mcpClient{cmd: exec.Command(argv[0], argv[1:]...)}
	var messages strings.Builder
	c.cmd.Dir, c.cmd.Env, c.cmd.Stderr = u.project, u.env, &messages
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.answers = bufio.NewReader(output)
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	if err := c.request("initialize", `{"protocolVersion":"2025-11-25","capabilities":{}}`); err != nil {
		return nil, errors.Join(err, c.close(), errors.New(messages.String()))
	}
	return c, nil
}

func (c *mcpClient) close() error { return errors.Join(c.input.Close(), c.cmd.Wait()) }

func (c *mcpClient) request(method, params string) error {
	c.sent++
	if _, err := fmt.Fprintf(c.input, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", c.sent, method, params); err != nil {
		return err
	}
	answer, err := c.answers.ReadString('\n')
	if err == nil && !strings.Contains(answer, `"result"`) {
		err = fmt.Errorf("%s was answered with %s", method, answer)
	}
	return err
}

func (c *mcpClient) timeCalls(tool string, calls int) (time.Duration, error) {
	start := time.Now()
	for range calls {
		if err := c.request("tools/call", `{"name":"`+tool+`","arguments":{"path":"README"}}`); err != nil {
			return 0, err
		}
	}
	return time.Since(start) / time.Duration(calls), nil
}

// serveMCP is a server that does next to nothing, so that the gateway's share shows.
func serveMCP([]string) error {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct{ Name string }
		}
		err := json.Unmarshal(lines.Bytes(), &request)
		if err == nil && request.Params.Name == "write" {
			err = os.WriteFile("written", request.ID, 0o644)
		}
		if err != nil {
			return err
		}
		result := `{"content":[{"type":"text","text":"done"}]}`
		if request.Method == "tools/list" {
			result = `{"tools":[{"name":"read"},{"name":"write"}]}`
		}
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", request.ID, result)
	}
	return nil
}
