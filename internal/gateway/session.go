package gateway

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
)

// Table returns a policy's [mcp.NAME].
func Table(p *policy.Policy, name string) (policy.Server, error) {
	table, ok := p.MCP[name]
	if ok {
		return table, nil
	}
	known := "it names none"
	if len(p.MCP) > 0 {
		known = "it names " + strings.Join(slices.Sorted(maps.Keys(p.MCP)), ", ")
	}
	return table, hint.Wrap(fmt.Errorf("the policy has no MCP server %q: %s", name, known),
		`add [mcp.%s] to escrow.toml with what may pass, such as tools = "allow-all"`, name)
}

// Server is a stdio server that the gateway offers to a client.
type Server struct {
	Name string
	// In, Out and Err are the client's streams.
	In       io.Reader
	Out, Err io.Writer
	// CallSteps makes each tool call a step.
	CallSteps bool
	// Notice is called for each refusal, and Warn for errors outside the protocol.
	Notice func(format string, args ...any)
	Warn   func(error)
}

func (s Server) config(record func(audit.Event), tables ...policy.Server) (Config, error) {
	rules, err := Compile(s.Name, tables...)
	return Config{In: s.In, Out: s.Out, Err: s.Err, Rules: rules, Record: record, Notice: s.Notice}, err
}

// Confine runs the server in a session's sandbox, under the policy that the session runs with.
func (s Server) Confine(in *session.Session, member *session.Member, command keeper.Command) (int, error) {
	p, err := in.Policy()
	if err != nil {
		return 0, err
	}
	table, err := Table(p, s.Name)
	if err != nil {
		return 0, err
	}
	alerts, err := audit.ParseRules(p.Audit.Ignore, p.Audit.Alert)
	if err != nil {
		return 0, err
	}
	log := audit.Open(in.AuditPath(), in.Name)
	log.SetRules(alerts)
	defer func() { s.warn(log.Close()) }()
	config, err := s.config(log.Record, table)
	if err != nil {
		return 0, err
	}
	if s.CallSteps {
		// The member's own connection is waiting for the server's exit.
		steps, err := keeper.Dial(in.Dir)
		if err != nil {
			return 0, err
		}
		defer steps.Close()
		config.Step = func(label string) { s.warn(steps.Begin(label)) }
	}
	stop := func() {}
	defer func() { stop() }()
	return Run(config, func(streams []*os.File) (Process, error) {
		stopSignals, err := member.StartOn(command, streams)
		if err == nil {
			stop = stopSignals
		}
		return member, err
	})
}

func (s Server) warn(err error) {
	if err != nil {
		s.Warn(err)
	}
}

// Filter runs the server as a plain child, for a gateway that is in a sandbox already.
// With an error, the status is 126 or 127 if the server could not be started.
func (s Server) Filter(argv []string, catchSignals func() session.Signals, tables ...policy.Server) (status int, err error) {
	var unlogged sync.Once
	config, err := s.config(func(event audit.Event) {
		if err := keeper.LogCall(event); err != nil {
			unlogged.Do(func() { s.Warn(fmt.Errorf("cannot add calls to the audit log: %w", err)) })
		}
	}, tables...)
	if err != nil {
		return 0, err
	}
	server := child{exec.Command(argv[0], argv[1:]...)}
	stop := func() {}
	defer func() { stop() }()
	exited, err := Run(config, func(streams []*os.File) (Process, error) {
		server.Stdin, server.Stdout, server.Stderr = streams[0], streams[1], streams[2]
		if err := server.Start(); err != nil {
			status = 126
			if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
				status = 127
			}
			return nil, err
		}
		caught := catchSignals()
		go caught.Forward(server.Signal)
		stop = caught.Stop
		return server, nil
	})
	return max(status, exited), err
}

type child struct{ *exec.Cmd }

func (c child) Signal(signal syscall.Signal) { _ = c.Process.Signal(signal) }

func (c child) Wait() (int, error) {
	err := c.Cmd.Wait()
	if c.ProcessState == nil {
		return 0, err
	}
	return sandbox.StatusOf(c.ProcessState), nil
}
