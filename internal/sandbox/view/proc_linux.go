package view

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/tree"
)

// processes decides what the sandbox has of the host's /proc. The keeper could open
// its own memory there, and that of the user's other processes.
type processes struct {
	proc    int
	keeper  int
	filters int // how many seccomp filters the keeper has
	// starting says that a command is being started. Until its exec it shares the keeper's memory.
	starting atomic.Bool
}

func (p *processes) begin(proc int) {
	p.proc, p.keeper = proc, os.Getpid()
	p.filters, _ = strconv.Atoi(p.status(p.keeper).field("Seccomp_filters"))
}

// Starting is called before a command is started, and done after its exec.
func (v *View) Starting() (done func()) {
	v.processes.starting.Store(true)
	return func() { v.processes.starting.Store(false) }
}

// procFile is a file of /proc with a "name:" on each line.
type procFile string

func (p *processes) read(name string) procFile {
	fd, err := unix.Openat(p.proc, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [8 << 10]byte
	n, _ := unix.Read(fd, buffer[:])
	return procFile("\n" + string(buffer[:max(n, 0)]))
}

func (p *processes) status(thread int) procFile { return p.read(strconv.Itoa(thread) + "/status") }

func (p *processes) descriptorInfo(c Caller, fd int) procFile {
	return p.read(strconv.Itoa(c.Thread) + "/fdinfo/" + strconv.Itoa(fd))
}

func (f procFile) field(name string) string {
	_, rest, _ := strings.Cut(string(f), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func (f procFile) number(name string, base int) uint64 {
	value, _ := strconv.ParseUint(f.field(name), base, 64)
	return value
}

// The fields of /proc/PID/stat, counted from the one after the name.
const (
	sessionField  = 3
	terminalField = 4
	flagsField    = 6
)

func (p *processes) statField(thread, index int) uint64 {
	stat := string(p.read(strconv.Itoa(thread) + "/stat"))
	// The process chooses its name, which may hold anything.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= index {
		return 0
	}
	value, _ := strconv.ParseUint(fields[index], 10, 64)
	return value
}

// isInside reports whether a process or a thread is the sandbox's. The keeper has other children, which lack the sandbox's filter.
func (p *processes) isInside(id int) bool {
	const forkedWithoutExec = 0x40
	if descends, _ := sandbox.IsDescendant(id); !descends {
		return false
	}
	status := p.status(id)
	if p.starting.Load() && int(status.number("PPid", 10)) == p.keeper && p.statField(id, flagsField)&forkedWithoutExec != 0 {
		return false
	}
	return int(status.number("Seccomp_filters", 10)) > p.filters
}

// splitProcess returns the process whose directory in /proc holds path, or 0, and the rest of the path.
func splitProcess(path string) (id int, rest string) {
	name, rest, _ := strings.Cut(strings.TrimPrefix(path, "/proc/"), "/")
	id, _ = strconv.Atoi(name)
	return id, rest
}

// check fails with ENOENT for what the sandbox's /proc lacks. It is asked after the file has been opened: if the process has ended
// and another has its id, the handle is dead. Programs ask about their parent and about PID 1, so those show as much as ps needs.
func (p *processes) check(c Caller, path string) error {
	switch id, rest := splitProcess(path); {
	case tree.Within(path, "/proc/sysvipc"): // it lists the host's objects; without it, ipcs asks by system calls
		return unix.ENOENT
	case id == p.keeper || id == 1:
		if !slices.Contains([]string{"", "stat", "status", "comm", "cgroup"}, rest) && (id == 1 || rest != "cmdline") {
			return unix.EACCES
		}
	case id != 0 && id != c.Thread && !p.isInside(id):
		return unix.ENOENT
	}
	return nil
}

func (v *View) readProcLink(c Caller, link *entry) (string, error) {
	switch link.path {
	case "/proc/self":
		return v.processes.status(c.Thread).field("Tgid"), nil
	case "/proc/thread-self":
		return v.processes.status(c.Thread).field("Tgid") + "/task/" + strconv.Itoa(c.Thread), nil
	}
	if owner, rest := splitProcess(link.path); rest == "cwd" {
		return v.startingDir(Caller{Thread: owner}, unix.AT_FDCWD)
	}
	real, err := tree.ReadlinkAt(link.fd, "")
	if err != nil || real[0] != '/' {
		return real, err
	}
	var st unix.Stat_t
	if strings.HasPrefix(real, "/memfd:") && unix.Stat(link.path, &st) == nil {
		if path, isShown := v.handles.shown[idOf(&st)]; isShown {
			return path, nil
		}
	}
	return v.placeOf(real), nil
}

// namesFiles reports whether a file in /proc lists the files that a process has mapped.
func namesFiles(path string) bool {
	id, rest := splitProcess(path)
	return id != 0 && (strings.HasSuffix("/"+rest, "/maps") || strings.HasSuffix("/"+rest, "/smaps"))
}

// withViewsPaths takes an open list of mappings, and returns one in which the stage's files have their paths in the View.
// Debuggers and crash reporters open the files that it names.
func (v *View) withViewsPaths(fd int) (int, error) {
	file := os.NewFile(uintptr(fd), "maps")
	defer file.Close()
	var list bytes.Buffer
	if _, err := list.ReadFrom(file); err != nil {
		return -1, err
	}
	if !bytes.Contains(list.Bytes(), []byte(v.Upper)) {
		return v.reopen(fd, unix.O_RDONLY) // which stays up to date
	}
	return v.InMemory(bytes.ReplaceAll(list.Bytes(), []byte(" "+v.Upper+"/"), []byte(" /")))
}
