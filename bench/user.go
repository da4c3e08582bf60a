package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/testenv/scratch"
	"github.com/escrow/escrow/internal/text"
)

// A user is one topic's home, with a project in it.
type user struct {
	home, project string
	self          string
	env           []string
}

func newUser(home, self string) (*user, error) {
	u := &user{home: home, project: filepath.Join(home, "app"), self: self}
	var err error
	if u.env, err = scratch.NewHome(u.home); err != nil {
		return nil, err
	}
	if err := os.Mkdir(u.project, 0o755); err != nil {
		return nil, err
	}
	return u, u.sh("git init -q && echo '# app' >README && git add -A && git commit -qm first")
}

// An outcome is a command that succeeded.
type outcome struct {
	elapsed time.Duration
	stdout  string
	state   *os.ProcessState
}

// run gives the command files for its output, so that no copying is timed, and
// no terminal, so that escrow asks nothing.
func (u *user) run(argv ...string) (outcome, error) {
	var streams [2]*os.File
	for i := range streams {
		file, err := os.CreateTemp(filepath.Dir(u.home), "output")
		if err != nil {
			return outcome{}, err
		}
		defer os.Remove(file.Name())
		defer file.Close()
		streams[i] = file
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = u.project, u.env, streams[0], streams[1]
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	start := time.Now()
	err := cmd.Run()
	elapsed := time.Since(start)
	if err != nil {
		messages, _ := os.ReadFile(streams[1].Name())
		return outcome{}, fmt.Errorf("%s: %w\n%s", text.ShellJoin(argv...), err, messages)
	}
	return outcome{elapsed, head(streams[0]), cmd.ProcessState}, nil
}

// head keeps this process small: a child's peak memory starts from its parent's.
func head(file *os.File) string {
	buffer := make([]byte, 4096)
	n, _ := file.ReadAt(buffer, 0)
	return strings.TrimSpace(string(buffer[:n]))
}

func (u *user) do(argv ...string) error {
	_, err := u.run(argv...)
	return err
}

func (u *user) sh(script string, args ...string) error {
	return u.do(append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// during calls work once a command has printed its first line, and then closes the command's input.
func (u *user) during(argv []string, work func(pid int) error) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.project, u.env, &syscall.SysProcAttr{Setsid: true}
	release, inErr := cmd.StdinPipe()
	ready, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	_, err := bufio.NewReader(ready).ReadString('\n')
	if err == nil {
		err = work(cmd.Process.Pid)
	}
	return errors.Join(err, release.Close(), cmd.Wait())
}

// timed is a contender's trial that runs one command.
func (u *user) timed(argv ...string) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		result, err := u.run(argv...)
		return result.elapsed, err
	}
}
