package keeper

import (
	"net/netip"
	"os"

	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/sandbox/sockets"
	"github.com/escrow/escrow/internal/session/state"
)

// startServedNetwork gives a sandbox without a network namespace its network, and returns what answers its calls on sockets.
func (k *keeper) startServedNetwork() (*sockets.Supervisor, error) {
	servers := sockets.NewServers()
	bridge, err := egress.StartBridge(egress.Config{Net: k.policy.Load().Net, Environ: os.Environ(), Record: k.logEvent}, servers)
	if err != nil {
		return nil, err
	}
	supervisor := sockets.New(servers, bridge, k.dir.Path(state.SocketsDir))
	k.relay = servedNetwork{bridge, supervisor}
	return supervisor, nil
}

type servedNetwork struct {
	*egress.Bridge
	supervisor *sockets.Supervisor
}

// ConnectingOn has nothing to prepare: the supervisor makes the connection.
func (servedNetwork) ConnectingOn(int, int, string, netip.AddrPort) {}

func (n servedNetwork) Close() {
	n.supervisor.Close()
	n.Bridge.Close()
}
