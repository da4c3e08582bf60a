package e2e

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// likeWSL returns an escrow that has namespaces, and finds the seccomp listener taken.
func likeWSL(m *harness.Machine, args ...string) *exec.Cmd {
	return m.LikeDocker(append([]string{"-wsl", harness.RealEscrow()}, args...)...)
}

func runTraced(m *harness.Machine, script string, flags ...string) harness.Result {
	return m.Run(likeWSL(m, slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", script})...))
}

const tracedByItself = "these tests choose their own isolation"

func TestTracedCommandsKeepTheNetworkRenamesAndSteps(t *testing.T) {
	harness.NeedNamespaces(t, tracedByItself)
	w := newNetWorld(t, "curl", "python3", "strace")
	if w == nil {
		return
	}
	w.Write("old/file", "text\n")
	runTraced(w.Machine, `grep -c '^TracerPid:.[1-9]' /proc/self/status
		sh -c 'python3 -c "import os; os.rename(\"old\", \"new\")"'; echo > edit; sh -c 'touch last'
		curl -sS https://api.test/; strace -o /dev/null curl -sS http://api.test/; ! curl -s other.test`,
		"--allow-host", "api.test", "--steps", "shell").Want(0).WantStdout("1\nhello api.test\nhello api.test\n").WantNoStderr("listener")
	w.wantLogged("curl allowed connect api.test:443")
	if steps := stepLines(w.Machine); !strings.HasSuffix(steps, "\n2 edits by sh: added edit\n3 touch last: added last") {
		t.Errorf("the steps are\n%s", steps)
	}
	w.Sh("ls").WantStdout("old\n")
	w.Escrow("commit").Want(0)
	w.Sh("ls; cat new/file").WantStdout("edit\nlast\nnew\ntext\n")

	w.Run(likeWSL(w.Machine, "doctor")).Want(0).WantStdoutPart("commands are traced instead")
	w.Run(likeWSL(w.Machine, "witness")).Want(0)
	w.Run(likeWSL(w.Machine, "run", "--", "missing")).Want(127).WantStderr("missing: command not found")
	w.Run(likeWSL(w.Machine, "run", "--", "./new")).Want(126).WantStderr("cannot execute ./new")

	// Under another tracer there is no way to have the traps.
	watched := func(args ...string) harness.Result {
		return w.Run(w.LikeDocker(append([]string{"-wsl", "strace", "-f", "-o", "/dev/null", harness.RealEscrow()}, args...)...))
	}
	watched("run", "--", "echo", "ran").Want(125).WantStdout("").WantStderr("cannot be traced instead: ptrace: operation not permitted")
	watched("doctor").WantStdoutPart("cannot be traced instead: operation not permitted")
}

func TestTracedCommandsAreRefusedAndGivenStandIns(t *testing.T) {
	harness.NeedNamespaces(t, tracedByItself)
	t.Parallel()
	testenv.Need(t, "strace")
	m := harness.New(t)
	m.Env = append(m.Env, "ESCROW_NO_MASK_LAYER=1")
	// No search has covered these, so only the trap can answer.
	elsewhere := m.Path("~/work/far/away")
	m.Write(elsewhere+"/.env", "PORT=80\nAPI_TOKEN=hunter2hunter2\n")
	m.Write(elsewhere+"/notes.private", "hunter2\n")
	m.Sh("cat " + elsewhere + "/.env " + elsewhere + "/notes.private | grep -c hunter2").WantStdout("2\n")
	for _, reader := range []string{"cat", "strace -o /dev/null cat"} {
		result := runTraced(m, "cd "+elsewhere+"; readlink /dev/fd/3 3<.env; "+reader+" .env notes.private", "--direct", "--rule", "readwrite:~/work", "--deny", "~/**/*.private")
		result.Want(1).WantStdoutPart("/memfd:stand-in (deleted)\nPORT=80\nAPI_TOKEN=").WantStderr("notes.private: Permission denied")
		if strings.Contains(result.Stdout, "hunter2") {
			t.Errorf("%s read a secret: %v", reader, result)
		}
	}
}

func TestTracedCommandsHaveJobControl(t *testing.T) {
	harness.NeedNamespaces(t, tracedByItself)
	t.Parallel()
	m := harness.New(t)
	s := m.Shell()
	s.Enter("likedocker -wsl " + harness.RealEscrow() + ` run -q -- sh -c 'echo "rea""dy"; read line; echo "got $line"; read line'`)
	s.Expect("ready")
	s.Type("\x1a")
	s.Expect("Stopped")
	s.Expect("host> ")
	s.Enter("fg")
	s.Expect("read line'")
	s.Enter("more")
	s.Expect("got more")
	s.Type("\x03")
	s.Expect("host> ")
	s.Enter(`echo "status $?"`)
	s.Expect("status 130")
}

const debuggedProgram = `#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile int waiting = 1, answer;

void *work(void *argv) {
	answer = 42;
	if (argv) execvp(*(char **)argv, argv);
	return NULL;
}

int main(int argc, char **argv) {
	pthread_t thread;
	if (!strcmp(argv[1], "leak")) {
		for (int i = 0; i < 9; i++) *(volatile char *)malloc(7) = 0;
	} else if (!strcmp(argv[1], "wait")) {
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
		prctl(PR_SET_DUMPABLE, argc == 2);
		printf("%d\n", getpid());
		fflush(stdout);
		while (waiting) usleep(1000);
		return rename("later", "after") != 0;
	}
	pthread_create(&thread, NULL, work, strcmp(argv[1], "exec") ? NULL : argv + 2);
	pthread_join(thread, NULL);
	if (!strcmp(argv[1], "rename")) printf("renamed %d\n", rename("old", "new") + system("exit 0"));
}
`

// The keeper is every thread's tracer, and does for a debugger what the kernel would.
func TestTracedCommandsCanBeDebugged(t *testing.T) {
	harness.NeedNamespaces(t, tracedByItself)
	t.Parallel()
	testenv.Need(t, "cc", "gdb", "strace")
	m := harness.New(t)
	m.Write("program.c", debuggedProgram)
	m.Sh("cc -g -pthread -o program program.c; cc -fsanitize=leak -o checked program.c; mkdir old later; touch old/a later/b").Want(0)

	gdb := runTraced(m, `gdb -nx -batch -ex 'break work' -ex 'run rename' -ex next -ex 'print answer' -ex 'info threads' -ex continue ./program; ls new`)
	gdb.Want(0).WantStdoutPart("hit Breakpoint 1, work").WantStdoutPart("$1 = 42\n").WantStdoutPart("renamed 0\n").WantStdoutPart("exited normally]\na\n")

	// After a debugger has gone, the calls are still answered.
	runTraced(m, `./program wait | { read pid; gdb -nx -batch -p $pid -ex 'set var waiting = 0' >&2; cat; }; ls after`).Want(0).WantStdout("b\n")
	runTraced(m, `./program wait undumpable | { read pid; strace -p $pid || true; kill $pid; }`).WantStderr("Operation not permitted")
	runTraced(m, `./program wait | { read pid; strace -o /tmp/calls -p $pid & until grep -qs nanosleep /tmp/calls; do sleep 0.01; done; kill $!; wait; kill $pid; }`).
		Want(0).WantStderr("detached")

	for _, options := range []string{"-f", "-f --seccomp-bpf"} {
		runTraced(m, "strace "+options+" -e trace=execve,mkdir,mkdirat ./program exec sh -c 'mkdir /tmp/made; rmdir /tmp/made; exit 3'").
			Want(3).WantStderr(`"/tmp/made", 0777)`).WantStderr("+++ exited with 3 +++")
	}

	runTraced(m, "./checked nothing").Want(0).WantNoStderr("Sanitizer")
	runTraced(m, "./checked leak").Want(23).WantStderr("LeakSanitizer: detected memory leaks")

	if runtime.GOARCH == "amd64" {
		m.Sh("cc -m32 -g -pthread -o narrow program.c; mkdir -p ~/other/old; touch ~/other/old/c").Want(0)
		runTraced(m, `cd ~/other; gdb -nx -batch -ex 'run rename' "$OLDPWD/narrow"; ls new`).Want(0).WantStdoutPart("renamed 0\n").WantStdoutPart("]\nc\n")
	}
}
