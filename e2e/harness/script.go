package harness

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/testenv/screen"
)

// RunScripts runs each testscript in dir. $HOME is $WORK/home and the script
// starts in $HOME/app, so the project's files are named "home/app/...".
//
// The condition [layer] holds where there is a mask layer. Beside testscript's own commands there are:
//
//	need TOOL...           skip unless the tools are installed
//	realpaths WHY...       skip the rest where the sandbox works in a copy; [copy] is the condition
//	escrow ARG...          exec escrow
//	exits N CMD ARG...     exec, wanting exactly this status
//	gitinit                make the directory a repository with one commit
//	snapshot DIR           remember a tree, apart from escrow's state
//	unchanged DIR          want it as it was
//	await FILE [TEXT]      wait for a file, and for text in it
//	start NAME CMD ARG...  start a command in the background
//	send NAME LINE         write a line to its input
//	expect NAME TEXT       wait for text in its output
//	signal NAME SIGNAL     signal it (TERM, KILL, ...)
//	finish NAME N          close its input and want this status; sets stdout and stderr
func RunScripts(t *testing.T, dir string) {
	needNamespaces(t)
	commands := map[string]func(*testscript.TestScript, bool, []string){"escrow": runEscrow}
	for name, command := range map[string]struct {
		minArgs int
		run     func(*script, []string)
	}{
		"need":      {1, (*script).need},
		"realpaths": {1, func(s *script, why []string) { NeedRealPaths(s.t, strings.Join(why, " ")) }},
		"exits":     {2, (*script).exits},
		"gitinit":   {0, (*script).gitInit},
		"snapshot":  {1, (*script).snapshot},
		"unchanged": {1, (*script).unchanged},
		"await":     {1, (*script).await},
		"start":     {2, (*script).start},
		"send":      {2, func(s *script, args []string) { s.process(args[0]).Send(strings.Join(args[1:], " ")) }},
		"expect":    {2, func(s *script, args []string) { s.process(args[0]).Expect(strings.Join(args[1:], " ")) }},
		"signal":    {2, (*script).signal},
		"finish":    {2, (*script).finish},
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated || len(args) < command.minArgs {
				ts.Fatalf("%s takes no ! and at least %d arguments", name, command.minArgs)
			}
			s := ts.Value(scriptKey{}).(*script)
			s.TestScript = ts
			command.run(s, args)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: dir, WorkdirRoot: workDir(t), Setup: setUpScript, Cmds: commands,
		Condition: func(name string) (bool, error) {
			holds, isKnown := map[string]bool{"copy": InCopy(), "landlock": InLandlock(), "layer": HasMaskLayer()}[name]
			if !isKnown {
				return false, errors.New("unknown condition " + name)
			}
			return holds, nil
		},
		RequireUniqueNames: true, Deadline: time.Now().Add(9 * time.Minute),
	})
}

type scriptKey struct{}

// A script is what one testscript's commands share.
type script struct {
	*testscript.TestScript
	t         testing.TB
	names     []string // of the variables that the script began with
	snapshots map[string]func()
	processes map[string]*Process
}

func setUpScript(env *testscript.Env) error {
	home := filepath.Join(env.WorkDir, "home")
	vars, err := newHome(home)
	env.Vars = append(append(env.Vars, vars...), "TMPDIR=/tmp", "HIDDEN="+Hidden())
	env.Cd = filepath.Join(home, "app")
	s := &script{t: env.T().(testing.TB), snapshots: map[string]func(){}, processes: map[string]*Process{}}
	for _, variable := range vars {
		name, _, _ := strings.Cut(variable, "=")
		s.names = append(s.names, name)
	}
	env.Values[scriptKey{}] = s
	return errors.Join(err, os.MkdirAll(env.Cd, 0o755))
}

func runEscrow(ts *testscript.TestScript, negated bool, args []string) {
	status, err := exitStatus(ts.Exec("escrow", args...))
	ts.Check(err)
	if (status != 0) != negated {
		ts.Fatalf("unexpected exit status %d", status)
	}
}

func (s *script) need(tools []string) { testenv.Need(s.t, tools...) }

func (s *script) wantStatus(got int, want string) {
	if strconv.Itoa(got) != want {
		s.Fatalf("exit status %d, want %s", got, want)
	}
}

func (s *script) exits(args []string) {
	status, err := exitStatus(s.Exec(args[1], args[2:]...))
	s.Check(err)
	s.wantStatus(status, args[0])
}

func (s *script) gitInit([]string) {
	testenv.Need(s.t, "git")
	s.Check(s.Exec("sh", "-c", initGit))
}

func (s *script) snapshot(args []string) {
	dir := s.MkAbs(args[0])
	s.snapshots[dir] = snapshot(s.TestScript, dir, s.Getenv("HOME"))
}

func (s *script) unchanged(args []string) {
	check, ok := s.snapshots[s.MkAbs(args[0])]
	if !ok {
		s.Fatalf("no snapshot of %s", args[0])
	}
	check()
}

func (s *script) await(args []string) {
	await(s.TestScript, strings.Join(args, " "), func() bool {
		if len(args) == 1 {
			_, err := os.Lstat(s.MkAbs(args[0]))
			return err == nil
		}
		content, _ := os.ReadFile(s.MkAbs(args[0]))
		return strings.Contains(string(content), strings.Join(args[1:], " "))
	})
}

// start passes on only the variables that the script began with, since testscript
// lists no others. For more, start env.
func (s *script) start(args []string) {
	cmd := exec.Command(args[1], args[2:]...)
	cmd.Dir, cmd.WaitDelay = s.MkAbs("."), screen.Patience
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Env = []string{"PWD=" + cmd.Dir, "WORK=" + s.Getenv("WORK")}
	for _, name := range s.names {
		cmd.Env = append(cmd.Env, name+"="+s.Getenv(name))
	}
	p, err := start(s.TestScript, cmd)
	s.Check(err)
	s.Defer(p.kill)
	s.processes[args[0]] = p
}

func (s *script) process(name string) *Process {
	p, ok := s.processes[name]
	if !ok {
		s.Fatalf("nothing was started as %s", name)
	}
	return p
}

func (s *script) signal(args []string) {
	sig := unix.SignalNum("SIG" + args[1])
	if sig == 0 {
		s.Fatalf("no signal is called %s", args[1])
	}
	s.process(args[0]).Signal(sig)
}

func (s *script) finish(args []string) {
	result := s.process(args[0]).Wait()
	_, _ = io.WriteString(s.Stdout(), result.Stdout)
	_, _ = io.WriteString(s.Stderr(), result.Stderr)
	s.wantStatus(result.Status, args[1])
}
