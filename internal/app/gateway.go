package app

import (
	"reflect"

	"github.com/escrow/escrow/internal/gateway"
	"github.com/escrow/escrow/internal/policy"
)

// GatewayTables returns the tables that filter an MCP server inside a sandbox: the one that
// the flags give, and the one in the sandbox's own policy. A message must pass them all.
func (a *App) GatewayTables(flags policy.Flags, name string) ([]policy.Server, error) {
	p, err := a.policyInForce(policy.Flags{}, false)
	if err != nil {
		return nil, err
	}
	tables, err := a.tableFromFlags(flags, name)
	if err != nil {
		return nil, err
	}
	table, err := gateway.Table(p, name)
	if err == nil {
		return append(tables, table), nil
	}
	if len(tables) == 0 {
		return nil, err
	}
	return tables, nil
}

// tableFromFlags returns the server's table if it is the flags that give it.
func (a *App) tableFromFlags(flags policy.Flags, name string) ([]policy.Server, error) {
	flags = policy.Flags{Blueprint: flags.Blueprint, Extends: flags.Extends, Set: flags.Set}
	if flags.IsZero() {
		return nil, nil
	}
	options, err := a.policyOptions(flags, nil, false)
	if err != nil {
		return nil, err
	}
	// The state directory, with the record of trust, is out of reach here.
	options.StateDir, options.Untrusted = "/nonexistent", true
	withFlags, err := policy.Load(options)
	if err != nil {
		return nil, err
	}
	table := withFlags.MCP[name]
	if table.Source == "" {
		return nil, nil
	}
	options.Flags = policy.Flags{}
	if without, err := policy.Load(options); err == nil && reflect.DeepEqual(table, without.MCP[name]) {
		return nil, nil
	}
	return []policy.Server{table}, nil
}

// FilterInside runs an MCP server as a plain child, for a gateway that is in a sandbox already.
func (a *App) FilterInside(server gateway.Server, argv []string, tables []policy.Server, streams Streams) (status int, err error) {
	return withStreams(server, streams).Filter(argv, a.Process.WithDefaults().CatchSignals, tables...)
}

func withStreams(server gateway.Server, streams Streams) gateway.Server {
	server.In, server.Out, server.Err = streams.In, streams.Out, streams.Err
	return server
}
