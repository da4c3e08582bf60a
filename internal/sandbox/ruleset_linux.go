package sandbox

import (
	"errors"
	"fmt"
	"os"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

const (
	makeRights = ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym | ll.AccessFSRefer
	fileRights = ll.AccessFSExecute | ll.AccessFSWriteFile | ll.AccessFSReadFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
)

var rightsOf = [...]struct {
	access plan.Access
	rights uint64
}{
	{plan.Read, ll.AccessFSReadFile | ll.AccessFSReadDir},
	{plan.List, ll.AccessFSReadDir},
	{plan.Modify, ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRemoveFile | ll.AccessFSRemoveDir},
	{plan.Create, makeRights},
	{plan.Execute, ll.AccessFSExecute},
	{plan.Connect, ll.AccessFSResolveUnix},
	{plan.Control, ll.AccessFSIoctlDev},
}

// handledRights are all the file system rights that an ABI knows.
func handledRights(abi int) uint64 {
	switch {
	case abi >= plan.SocketsABI:
		return ll.AccessFSResolveUnix<<1 - 1
	case abi >= 5:
		return ll.AccessFSIoctlDev<<1 - 1
	case abi >= plan.TruncateABI:
		return ll.AccessFSTruncate<<1 - 1
	case abi == 2:
		return ll.AccessFSRefer<<1 - 1
	}
	return ll.AccessFSRefer - 1
}

// Ruleset is a Landlock ruleset that refuses whatever it was not told to allow.
type Ruleset struct {
	fd, abi int
	handled uint64
}

// NewRuleset makes a Ruleset that restricts file access. For a sandbox withoutNamespaces, it also restricts TCP,
// signals and abstract sockets, as far as the ABI can.
func NewRuleset(abi int, withoutNamespaces bool) (r *Ruleset, err error) {
	r = &Ruleset{abi: abi, handled: handledRights(abi)}
	attributes := ll.RulesetAttr{HandledAccessFS: r.handled}
	if withoutNamespaces && abi >= plan.PortsABI {
		attributes.HandledAccessNet = ll.AccessNetConnectTCP
	}
	if withoutNamespaces && abi >= plan.ScopesABI {
		attributes.Scoped = ll.ScopeSignal | ll.ScopeAbstractUnixSocket
	}
	if r.fd, err = ll.LandlockCreateRuleset(&attributes, 0); err != nil {
		return nil, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	return r, nil
}

// Close releases the Ruleset. What it confines stays confined.
func (r *Ruleset) Close() { _ = unix.Close(r.fd) }

// AllowPort allows TCP connections to a port of any host.
func (r *Ruleset) AllowPort(port uint16) error {
	return ll.LandlockAddNetPortRule(r.fd, &ll.NetPortAttr{AllowedAccess: ll.AccessNetConnectTCP, Port: uint64(port)}, 0)
}

// AllowStreams lets a command reopen its streams, as through /dev/stdout, with the access that they are open with now.
func (r *Ruleset) AllowStreams(streams []*os.File) (err error) {
	for _, stream := range streams {
		fd := wire.Descriptor(stream)
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		access := [...]plan.Access{plan.Read, plan.Modify, plan.Read | plan.Modify, 0}[flags&unix.O_ACCMODE]
		if stat, _ := tree.StatOpen(fd); stat.Type == tree.Dir {
			err = errors.Join(err, errors.New("a standard stream is a directory, which would lead out of the sandbox"))
		} else if flags&unix.O_PATH == 0 {
			_ = r.Allow(fd, access|plan.Control) // pipes and sockets take no rule, and need none
		}
	}
	return err
}

// Allow gives access to an open file, or to all below an open directory.
func (r *Ruleset) Allow(fd int, access plan.Access) error {
	var rights uint64
	for _, row := range rightsOf {
		if access&row.access != 0 {
			rights |= row.rights
		}
	}
	stat, err := tree.StatOpen(fd)
	if err != nil {
		return err
	}
	if stat.Type != tree.Dir {
		rights &= fileRights
	}
	if rights &= r.handled; rights == 0 {
		return nil
	}
	return ll.LandlockAddPathBeneathRule(r.fd, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
}
