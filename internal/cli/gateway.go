package cli

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/escrow/escrow/internal/gateway"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
)

func gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway --server NAME [flags] [--] COMMAND...",
		Short: "Stand in for a stdio MCP server, which runs confined and filtered",
		Long: "Put this in an MCP client's configuration in place of the server's command. The policy's [mcp.NAME] says which\n" +
			"tools, resources and prompts pass. Each tool call is a step, in a session of the server's own unless -s names one.",
		GroupID:     groupRun,
		Annotations: map[string]string{wrapsCommand: "yes"},
		Example: "  escrow gateway --server files -- mcp-server-filesystem .\n" +
			"  escrow gateway --server files --set 'mcp.files.tools.deny = [\"move_file\"]' --direct -- mcp-server-filesystem .",
	}
	r := newRunner(cmd)
	server := gateway.Server{Warn: printError, Notice: r.notice}
	cmd.Flags().StringVar(&server.Name, "server", "", "filter by the policy's [mcp.`NAME`]")
	cmd.Flags().Lookup("steps").Usage = "`UNIT` of review in place of the tool call: run, or shell for each shell command"
	r.accept = func(p *policy.Policy) error {
		_, err := gateway.Table(p, server.Name)
		return err
	}
	r.execute = func(member *session.Member, command keeper.Command) (int, error) {
		// The standard streams are the client's: what ends the run must neither ask nor print there.
		defer func() { os.Stdin, os.Stdout = nil, os.Stderr }()
		server.CallSteps, command.ShellSteps = r.steps == "", r.steps == "shell"
		return server.Confine(r.session, member, command)
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		gateway.RestoreSandboxVariables()
		switch {
		case server.Name == "" || len(args) == 0 && (!r.dryRun || insideSandbox()):
			return hint.Wrap(errors.New("a gateway needs --server NAME and the server's command"), "for example: escrow gateway --server files -- mcp-server-filesystem .")
		case insideSandbox() && !r.dryRun:
			return filterInside(cmd, r, server, args)
		}
		r.purpose = "mcp-" + server.Name
		return run(cmd, args)
	}
	return cmd
}

// filterInside is the gateway of a client that is itself in a sandbox, where no further walls can go up.
func filterInside(cmd *cobra.Command, r *runner, server gateway.Server, argv []string) error {
	p, err := policyInForce(new(policy.Flags), false)
	if err != nil {
		return err
	}
	tables, err := tableFromFlags(*r.flags, server.Name)
	if err != nil {
		return err
	}
	if table, err := gateway.Table(p, server.Name); err == nil {
		tables = append(tables, table)
	} else if len(tables) == 0 {
		return err
	}
	r.notice("%s is filtered, and has the walls of the sandbox it is in (session %s; see `escrow explain`) and none of its own: "+
		"it shares that run's files, network, credentials and steps", server.Name, os.Getenv("ESCROW_SESSION"))
	var idle []string
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"server", "quiet"}, flag.Name) {
			idle = append(idle, "--"+flag.Name)
		}
	})
	if len(idle) > 0 {
		notify("inside a sandbox, flags count only for [mcp.%s]; these change no wall and no session: %s", server.Name, strings.Join(idle, ", "))
	}
	syscall.Umask(callerUmask()) // for the server; escrow keeps no files in here
	status, err := server.Filter(argv, tables...)
	if status == 0 {
		return err
	}
	return exitError{status, err}
}

// tableFromFlags returns the server's table if it is the flags that give it.
func tableFromFlags(flags policy.Flags, name string) ([]policy.Server, error) {
	flags = policy.Flags{Blueprint: flags.Blueprint, Extends: flags.Extends, Set: flags.Set}
	if flags.IsZero() {
		return nil, nil
	}
	var tables [2]policy.Server
	for i, given := range []*policy.Flags{&flags, {}} {
		options, err := policyOptions(given, nil, false)
		if err != nil {
			return nil, err
		}
		// The state directory, with the record of trust, is out of reach here.
		options.StateDir, options.Untrusted = "/nonexistent", true
		if p, err := policy.Load(options); err == nil {
			tables[i] = p.MCP[name]
		} else if given == &flags {
			return nil, err
		}
	}
	if tables[0].Source == "" || reflect.DeepEqual(tables[0], tables[1]) {
		return nil, nil
	}
	return tables[:1], nil
}
