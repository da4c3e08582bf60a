package terminal

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/text"
)

// MonitorName is the argv[0] under which escrow runs as the Monitor.
const MonitorName = "escrow-monitor"

// Relay and Monitor exchange single bytes on the monitor's descriptor 3.
//
//	Relay                                  Monitor
//	runForeground or runBackground,  --->  starts the command
//	  with the pty's slave attached
//	                                 <---  running
//	orderSuspend                     --->  sends the command SIGTSTP
//	                                 <---  the signal that stopped it
//	runForeground or runBackground   --->  continues it
//	                                 <---  running
//
// In the pty's background, a command that touches the terminal is stopped with
// SIGTTIN or SIGTTOU. That is how the Relay learns that it wants one.
const (
	monitorFD = 3

	running = 0

	runForeground = 'f'
	runBackground = 'b'
	orderSuspend  = 'z'
	orderHangup   = 'h'
)

const (
	exitFailed        = 125
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalled     = 128
)

type monitor struct {
	pty     device
	command int
	// owner is the group that gets the pty when the command is in the
	// foreground: its own, or one to which it had passed the pty on.
	owner   int
	stopped bool
}

// Monitor runs the program at argv[0] with the arguments argv[1:] as a job on
// the Relay's pty, and returns its exit status. The caller leads a new session.
//
// The command cannot lead the session itself: its group would be an orphan,
// which the kernel never stops for Ctrl-Z.
func Monitor(argv []string) int {
	if len(argv) < 2 {
		return printError(exitFailed, MonitorName, errors.New("no command"))
	}
	pty, foreground, err := acceptTerminal()
	if err != nil {
		return printError(exitFailed, "take the sandbox's terminal", err)
	}
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(sig) { // As under nohup; the command inherits it.
			signal.Notify(signals, sig)
		}
	}
	pid, err := startJob(argv[0], argv[1:], pty, foreground)
	if errors.Is(err, unix.ENOENT) {
		return printError(exitNotFound, argv[1], err)
	} else if err != nil {
		return printError(exitCannotExecute, argv[1], err)
	}
	signal.Ignore(unix.SIGTTOU) // To move the foreground from the background.
	send(monitorFD, running)

	m := monitor{pty: pty, command: pid, owner: pid}
	// A session leader's exit sends SIGHUP to the foreground group. Taking the
	// foreground first spares whatever the command left running.
	defer m.giveTerminal(unix.Getpgrp())
	return m.supervise(signals)
}

func printError(status int, subject string, err error) int {
	fmt.Fprintf(os.Stderr, "escrow: %s: %v\n", text.Escape(subject), err)
	return status
}

// acceptTerminal receives the pty's slave from the Relay, and makes it the controlling terminal.
func acceptTerminal() (pty device, foreground bool, err error) {
	unix.CloseOnExec(monitorFD)
	order, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(monitorFD, order, rights, 0)
	if err != nil {
		return -1, false, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:size])
	if err != nil || len(messages) != 1 {
		return -1, false, unix.EBADMSG
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return -1, false, unix.EBADMSG
	}
	unix.CloseOnExec(fds[0])
	return device(fds[0]), order[0] == runForeground, unix.IoctlSetInt(fds[0], unix.TIOCSCTTY, 0)
}

func startJob(path string, argv []string, pty device, foreground bool) (int, error) {
	attr := &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: foreground, Ctty: int(pty)},
	}
	pid, err := syscall.ForkExec(path, argv, attr)
	if errors.Is(err, unix.ENOEXEC) { // A script without #!, as execvp runs it.
		return syscall.ForkExec("/bin/sh", append([]string{"sh", path}, argv[1:]...), attr)
	}
	return pid, err
}

func (m *monitor) supervise(signals <-chan os.Signal) int {
	changes := make(chan unix.WaitStatus)
	go waitForChanges(m.command, changes)
	orders := make(chan byte)
	go receive(monitorFD, orders)
	for {
		select {
		case status, ok := <-changes:
			switch {
			case !ok:
				return printError(exitFailed, MonitorName, errors.New("lost track of the command"))
			case status.Exited():
				return status.ExitStatus()
			case status.Signaled():
				return exitSignalled + int(status.Signal())
			case status.Stopped():
				m.stopped = true
				send(monitorFD, byte(status.StopSignal()))
			default:
				m.stopped = false
				send(monitorFD, running)
			}
		case sig := <-signals:
			m.forward(sig.(unix.Signal))
		case order, ok := <-orders:
			if !ok {
				orders = nil
			}
			m.handleOrder(order)
		}
	}
}

func waitForChanges(pid int, changes chan<- unix.WaitStatus) {
	defer close(changes)
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, unix.WUNTRACED|unix.WCONTINUED, nil)
		if err == nil {
			changes <- status
		} else if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// forward passes a signal on: to the command's group if a terminal would send it, and otherwise to the command alone.
func (m *monitor) forward(sig unix.Signal) {
	target := m.command
	if sig == unix.SIGINT || sig == unix.SIGQUIT || sig == unix.SIGHUP {
		target = -m.command
	}
	_ = unix.Kill(target, sig)
	// In the background it may have stopped without our having heard yet.
	if group, _ := m.pty.foregroundGroup(); m.stopped || group == unix.Getpgrp() {
		_ = unix.Kill(-m.command, unix.SIGCONT)
	}
}

func (m *monitor) handleOrder(order byte) {
	switch order {
	case orderSuspend:
		_ = unix.Kill(-m.command, unix.SIGTSTP)
	case orderHangup:
		m.forward(unix.SIGHUP)
	case runForeground, runBackground:
		self := unix.Getpgrp()
		if group, err := m.pty.foregroundGroup(); err == nil && group != self {
			m.owner = group
		}
		if order == runBackground {
			m.giveTerminal(self)
		} else if !m.giveTerminal(m.owner) {
			m.giveTerminal(m.command)
		}
		_ = unix.Kill(-m.command, unix.SIGCONT)
	}
}

func (m *monitor) giveTerminal(group int) bool {
	return unix.IoctlSetPointerInt(int(m.pty), unix.TIOCSPGRP, group) == nil
}

// send never blocks: a peer that has stopped reading loses the message.
func send(socket int, message byte) {
	_ = unix.Send(socket, []byte{message}, unix.MSG_DONTWAIT)
}

// receive closes messages when the socket is shut down.
func receive(socket int, messages chan<- byte) {
	defer close(messages)
	message := make([]byte, 1)
	for {
		if n, err := unix.Read(socket, message); n == 1 {
			messages <- message[0]
		} else if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
