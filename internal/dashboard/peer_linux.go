package dashboard

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/escrow/escrow/internal/sandbox/mark"
)

// SeesClients says whether this system tells which process made a connection.
const SeesClients = true

// peers finds the processes that hold a connection's other end.
type peers struct {
	mu sync.Mutex
	// last was admitted last. A browser connects from one process, so this spares a search of all of them.
	last int
}

// check admits a connection only if it can be seen in a process of this user's
// that has no sandbox's mark. A process that hides its descriptors, as the
// keeper does, is thereby refused too.
func (p *peers) check(client, server netip.AddrPort) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	socket := findSocket(client, server)
	if socket == "" {
		return errUnseen
	}
	holders := []int{p.last}
	if !holds(p.last, socket) {
		holders = slices.DeleteFunc(processes(), func(pid int) bool { return !holds(pid, socket) })
	}
	verdict := errUnseen
	for _, pid := range holders {
		if marked, err := mark.On(pid); marked {
			return errSandboxed
		} else if err == nil && holds(pid, socket) { // and so the pid has not been reused
			verdict, p.last = nil, pid
		}
	}
	return verdict
}

// findSocket names the client's socket as /proc/PID/fd does, if it is this user's.
func findSocket(client, server netip.AddrPort) string {
	const local, remote, uid, inode = 1, 2, 7, 9
	// A table that changes while it is read can skip a row.
	for _, table := range []string{"tcp", "tcp6", "tcp", "tcp6"} {
		rows, _ := os.ReadFile("/proc/net/" + table)
		from, to := tableAddress(client, table), tableAddress(server, table)
		for row := range strings.Lines(string(rows)) {
			if !strings.Contains(row, from) {
				continue
			}
			cells := strings.Fields(row)
			if len(cells) > inode && cells[local] == from && cells[remote] == to && cells[uid] == strconv.Itoa(os.Geteuid()) && cells[inode] != "0" {
				return "socket:[" + cells[inode] + "]"
			}
		}
	}
	return ""
}

func tableAddress(address netip.AddrPort, table string) (spelled string) {
	mapped := address.Addr().As16()
	raw := mapped[:]
	if table == "tcp" {
		raw = raw[12:]
	}
	for word := range slices.Chunk(raw, 4) {
		spelled += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", spelled, address.Port())
}

func processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func holds(pid int, socket string) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		target, _ := os.Readlink(dir + entry.Name())
		return target == socket
	})
}
