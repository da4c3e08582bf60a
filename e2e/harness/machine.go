package harness

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/scratch"
	"github.com/escrow/escrow/internal/testenv/screen"
	"github.com/escrow/escrow/internal/text"
)

// commandLimit turns a command that hangs into a failure of its own test.
const commandLimit = 3 * time.Minute

const initGit = "git init -q && git add -A && git commit -q --allow-empty -m first"

// A Machine is one test's user: a home, a project in it, and an environment.
type Machine struct {
	// Work holds Home, and is the place for files outside it.
	Work string
	// Home has a .gitconfig, and escrow's state at its default place.
	Home string
	// Project is where commands run. It starts as the empty directory ~/app.
	Project string
	// Env is the commands' whole environment.
	Env []string

	t testing.TB
}

// New returns a Machine that is removed when the test ends.
func New(t testing.TB) *Machine {
	t.Helper()
	needNamespaces(t)
	work := workDir(t)
	m := &Machine{t: t, Work: work, Home: filepath.Join(work, "home"), Project: filepath.Join(work, "home", "app")}
	var err error
	m.Env, err = newHome(m.Home)
	m.check(errors.Join(err, os.Mkdir(m.Project, 0o755)))
	return m
}

func workDir(t testing.TB) string {
	t.Helper()
	work, err := os.MkdirTemp(string(scratch.Current()), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// A keeper whose launcher was just killed may still be recording.
		var err error
		if !eventually(func() bool { err = scratch.RemoveAll(work); return err == nil }) {
			t.Error(err)
		}
	})
	return work
}

func (m *Machine) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// Path resolves a name that is absolute, starts with ~, or is in the project.
// Every method takes such names.
func (m *Machine) Path(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return filepath.Join(m.Home, name[1:])
	}
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(m.Project, name)
}

// Write writes a file on the host, making its directories.
func (m *Machine) Write(name, content string) {
	m.t.Helper()
	m.check(os.MkdirAll(filepath.Dir(m.Path(name)), 0o755))
	m.check(os.WriteFile(m.Path(name), []byte(content), 0o644))
}

// Read returns a file of the host.
func (m *Machine) Read(name string) string {
	m.t.Helper()
	content, err := os.ReadFile(m.Path(name))
	m.check(err)
	return string(content)
}

// Exists reports whether the host has anything at name.
func (m *Machine) Exists(name string) bool {
	_, err := os.Lstat(m.Path(name))
	return err == nil
}

// InitGit makes the project a repository, with what it holds as the first commit.
func (m *Machine) InitGit() {
	m.t.Helper()
	testenv.Need(m.t, "git")
	m.Sh(initGit).Want(0)
}

// Command returns a host command in the project, with no controlling terminal.
func (m *Machine) Command(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	m.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.WaitDelay = m.Project, screen.Patience
	cmd.Env = append([]string{"PWD=" + m.Project}, m.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	dropPrivileges(cmd)
	return cmd
}

// Escrow runs escrow.
func (m *Machine) Escrow(args ...string) Result {
	m.t.Helper()
	return m.Run(m.Command("escrow", args...))
}

// Sh runs a script on the host.
func (m *Machine) Sh(script string) Result {
	m.t.Helper()
	return m.Run(m.Command("sh", "-ec", script))
}

// Inside runs a script in the sandbox, with any flags for escrow run.
func (m *Machine) Inside(script string, flags ...string) Result {
	m.t.Helper()
	return m.Escrow(append(append([]string{"run"}, flags...), "--", "sh", "-ec", script)...)
}

// Run runs a Command to its end.
func (m *Machine) Run(cmd *exec.Cmd) Result {
	m.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	status, err := exitStatus(cmd.Run())
	m.check(err)
	return Result{stdout.String(), stderr.String(), status, m.t, cmd.Args}
}

// Start runs a Command in the background. The end of the test kills it.
func (m *Machine) Start(cmd *exec.Cmd) *Process {
	m.t.Helper()
	p, err := start(m.t, cmd)
	m.check(err)
	m.t.Cleanup(p.kill)
	return p
}

// Shell starts the user's interactive bash in the project, on a terminal.
func (m *Machine) Shell() *screen.Screen {
	m.t.Helper()
	testenv.Need(m.t, "bash")
	return screen.Shell(m.t, m.Command("bash"))
}

// Await waits for a condition.
func (m *Machine) Await(what string, holds func() bool) {
	m.t.Helper()
	await(m.t, what, holds)
}

// A Result is a finished command.
type Result struct {
	Stdout, Stderr string
	// Status is 128+N after signal N.
	Status int

	t    fataler
	argv []string
}

// Want fails the test unless the command exited with status.
func (r Result) Want(status int) Result {
	helper(r.t)()
	if r.Status != status {
		r.t.Fatalf("exit status %d, want %d, from %v", r.Status, status, r)
	}
	return r
}

// WantStdout fails the test unless the standard output is exactly want.
func (r Result) WantStdout(want string) Result {
	helper(r.t)()
	if r.Stdout != want {
		r.t.Fatalf("want the output %q from %v", want, r)
	}
	return r
}

// WantStderr fails the test unless the standard error contains part.
func (r Result) WantStderr(part string) Result {
	helper(r.t)()
	if !strings.Contains(r.Stderr, part) {
		r.t.Fatalf("want %q in the messages of %v", part, r)
	}
	return r
}

// WantStdoutPart fails the test unless the standard output contains part.
func (r Result) WantStdoutPart(part string) Result {
	helper(r.t)()
	if !strings.Contains(r.Stdout, part) {
		r.t.Fatalf("want %q in the output of %v", part, r)
	}
	return r
}

// WantNoStderr fails the test if the standard error contains part.
func (r Result) WantNoStderr(part string) Result {
	helper(r.t)()
	if strings.Contains(r.Stderr, part) {
		r.t.Fatalf("want no %q in the messages of %v", part, r)
	}
	return r
}

// JSON decodes the standard output.
func (r Result) JSON(into any) {
	helper(r.t)()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.t.Fatalf("%v in the output of %v", err, r)
	}
}

func (r Result) String() string {
	return text.ShellJoin(r.argv...) + "\nstdout:\n" + r.Stdout + "\nstderr:\n" + r.Stderr
}
