package view

import (
	"maps"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// terminals are the pseudo-terminals that were made for the sandbox. The host's /dev/pts has the user's too.
type terminals struct {
	mutex sync.Mutex
	// slaves has a handle on each. The kernel unlinks that when the terminal ends, and may give its number to another.
	slaves map[string]int
}

// AddTerminal gives the sandbox the terminal whose master is open as fd.
func (v *View) AddTerminal(master int) error {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	path := "/dev/pts/" + strconv.Itoa(int(number))
	slave, err := openHandle(unix.AT_FDCWD, path)
	if err != nil {
		return err
	}
	t := &v.terminals
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.slaves == nil {
		t.slaves = map[string]int{}
	}
	maps.DeleteFunc(t.slaves, func(_ string, old int) bool { return !isLinked(old) && unix.Close(old) == nil })
	t.slaves[path] = slave
	return nil
}

func isLinked(handle int) bool {
	var st unix.Stat_t
	return unix.Fstat(handle, &st) == nil && st.Nlink > 0
}

// shows is asked after the entry has been opened, so a terminal that is still there is the entry's.
func (t *terminals) shows(e *entry) bool { return e.path == "/dev/pts" || t.has(e.path) }

func (t *terminals) has(path string) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	slave, known := t.slaves[path]
	return known && isLinked(slave)
}

// controllingTerminal finds what /dev/tty is to the caller. It needs the mutex.
func (v *View) controllingTerminal(c Caller) (entry, error) {
	const firstSlaveMajor, minorsEach = 136, 256
	number := v.processes.statField(c.Thread, terminalField)
	index := (int(unix.Major(number))-firstSlaveMajor)*minorsEach + int(unix.Minor(number))
	e, err := v.lookup(c, "/dev/pts/"+strconv.Itoa(index))
	if err == nil && !e.exists() {
		err = unix.ENXIO
	}
	return e, err
}

// LacksTerminal reports whether the caller leads a session that has no terminal, and so is to get the first that it opens.
func (v *View) LacksTerminal(c Caller) bool {
	process := v.processes.status(c.Thread).number("Tgid", 10)
	return v.processes.statField(c.Thread, sessionField) == process && v.processes.statField(c.Thread, terminalField) == 0
}
