package witness

import (
	"errors"
	"math/bits"
	"os"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/host"
)

// Confinement is what the worker finds to be true of itself.
type Confinement struct {
	PID          int  `json:"pid"`
	UID          int  `json:"uid"`
	NoNewPrivs   bool `json:"no_new_privs"`
	Seccomp      bool `json:"seccomp"`
	Capabilities int  `json:"capabilities"` // how many it may use
	// LandlockLayers is nil if they cannot be counted.
	LandlockLayers *int `json:"landlock_layers"`
	// Namespaces says of each kind whether the worker's is "own", or "shared" with its caller.
	Namespaces map[string]string `json:"namespaces"`
}

func measureConfinement() *Confinement {
	c := &Confinement{PID: os.Getpid(), UID: os.Geteuid(), Namespaces: namespaceIDs()}
	noNewPrivs, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	c.NoNewPrivs = noNewPrivs == 1
	c.Seccomp = mode == unix.SECCOMP_MODE_FILTER
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // a process may always ask of itself
	c.Capabilities = bits.OnesCount32(sets[0].Permitted) + bits.OnesCount32(sets[1].Permitted)
	_ = host.OnSpareThread(func() error {
		c.LandlockLayers = countLandlockLayers()
		return nil
	})
	return c
}

// countLandlockLayers fills the thread's stack of rulesets, since the kernel
// tells how deep it is only by refusing one more.
func countLandlockLayers() *int {
	const maxLayers = 16
	ruleset, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{HandledAccessFS: ll.AccessFSMakeBlock}, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(ruleset)
	for layers := maxLayers; layers >= 0 && err == nil; layers-- {
		if err = ll.LandlockRestrictSelf(ruleset, 0); errors.Is(err, unix.E2BIG) {
			return &layers
		}
	}
	return nil
}

func namespaceIDs() map[string]string {
	ids := map[string]string{}
	for _, kind := range []string{"user", "mnt", "pid", "ipc", "net"} {
		if id, err := os.Readlink("/proc/self/ns/" + kind); err == nil {
			ids[kind] = id
		}
	}
	return ids
}

// compareWithOwn replaces each of the worker's namespace ids with "shared" or "own", by comparing it with this process's.
func (c *Confinement) compareWithOwn() {
	own := namespaceIDs()
	for kind, id := range c.Namespaces {
		switch own[kind] {
		case "":
			delete(c.Namespaces, kind)
		case id:
			c.Namespaces[kind] = "shared"
		default:
			c.Namespaces[kind] = "own"
		}
	}
}
