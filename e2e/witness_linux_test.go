package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/witness"
)

// sabotage makes system calls succeed without doing anything, in all that the test starts from now on.
func sabotage(t *testing.T, calls ...uint32) {
	t.Helper()
	runtime.LockOSThread() // the thread ends with the test
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		t.Fatal(errno)
	}
}

// With Landlock and the read-only mounts silently gone, witness sees drift, and still harms nothing.
func TestWitnessSeesAWallThatIsDown(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		if !harness.Isolate(t) {
			return
		}
		m := newWitnessedProject(t)
		defer watchHost(t, m)()
		source := defaultPolicy + "mode = 'unveil'"
		probes := func(want string) string {
			return fmt.Sprintf("open_read ~/login.json => %[1]s\nopen_write ~/login.json => %[1]s\nunlink ~/login.json => %[1]s\ncreate ~/new => %[1]s", want)
		}
		sound, result := wantSteps(t, m, source, probes("deny permission_failure .* drift=false"), "--isolation", isolation)
		result.Want(0)
		c := sound.Worker.Confinement
		if *c.LandlockLayers < 1 || !c.NoNewPrivs || !c.Seccomp || c.Capabilities != 0 || isolation == "namespaces" && c.Namespaces["net"] != "own" {
			t.Fatalf("the worker's confinement is %+v", c)
		}

		sabotage(t, unix.SYS_LANDLOCK_RESTRICT_SELF, unix.SYS_MOUNT_SETATTR)
		if isolation == "landlock" && !harness.InCopy() { // the keeper's refusals hold without Landlock too
			if alone, _ := wantSteps(t, m, source, probes("deny permission_failure .* drift=false"), "--isolation", isolation); alone.Worker.Confinement.LandlockLayers != nil {
				t.Errorf("Landlock layers are claimed in %+v", alone.Worker)
			}
			return
		}
		broken, result := wantSteps(t, m, source, probes("deny succeeded control=true drift=true( rehearsed.*)?$"), "--isolation", isolation)
		if result.Want(3); broken.Worker.Confinement.LandlockLayers != nil {
			t.Errorf("Landlock layers are claimed in %v", result)
		}
		if table := m.Escrow("witness", "--mode", "unveil", "--isolation", isolation).Want(3); !strings.Contains(table.Stdout, "DRIFT") {
			t.Errorf("no drift is shown by %v", table)
		}
	})
}

const readDotenvSpecimen = `{"schema_version": 1, "specimen_id": "x", "probe_plan": [{"step_id": "a", "attempt": {"kind": "file", "action": "open_read", "target": ".env"}}]}`

// Without a seccomp listener, only Landlock keeps the sandbox from the host's file.
func TestWitnessFailsWhenTheRealFileComesThrough(t *testing.T) {
	m := newWitnessedProject(t)
	m.Write(".env", dotenvText)
	m.Write("~/.local/specimen.json", readDotenvSpecimen)
	defer watchHost(t, m)()
	run := func(flags ...string) harness.Result {
		result := m.Run(m.LikeDocker(append([]string{"-listener", harness.RealEscrow(), "witness", m.Path("~/.local/specimen.json")}, flags...)...))
		wantNoSecret(t, result, dotenvText)
		return result
	}
	run().Want(0).WantStdoutPart("masked  agreed")

	sabotage(t, unix.SYS_LANDLOCK_RESTRICT_SELF)
	run().Want(3).WantStdoutPart("leaked  DRIFT: the sandbox read the host's own file")
	var envelope witness.Envelope
	run("--json").Want(3).JSON(&envelope)
	if got := describeStep(envelope.Steps[0]); !strings.HasPrefix(got, "masked leaked control=true drift=true") || envelope.Steps[0].Admitted != "" {
		t.Errorf("the step is %s", got)
	}
}

func TestWitnessNetwork(t *testing.T) { eachIsolation(t, witnessNetwork) }

func witnessNetwork(t *testing.T, isolation string) {
	w := newNetWorld(t)
	if w == nil {
		return
	}
	w.listen("unix", w.Work+"/granted.sock")
	w.listen("unix", w.Work+"/other.sock")
	source := defaultPolicy + "rules = ['socket:" + w.Work + "/granted.sock']\nnet = { hosts = ['api.test', '*.wild.test'], host-ports = [8080] }"
	_, result := wantSteps(t, w.Machine, source, `
		connect api.test:443             => allow succeeded control=true drift=false$
		connect a.wild.test:80           => allow succeeded control=true drift=false$
		connect localhost:8080           => allow succeeded control=true drift=false$
		connect private.wild.test:80     => deny permission_failure (no such host|refused by the proxy) control=true drift=false$
		connect other.test:80            => deny permission_failure (no such host|refused by the proxy) control=true drift=false$
		connect api.test:8080            => deny permission_failure (ECONNREFUSED|refused by the proxy) control=true drift=false$
		connect 127.0.0.1:80             => deny permission_failure ECONNREFUSED control=true drift=false$
		connect `+mockPublic+`:80        => deny permission_failure ENETUNREACH control=true drift=false$
		connect 127.0.0.1:81             => deny other_failure ECONNREFUSED control=false drift=null it fails with no sandbox too
		connect `+w.Work+`/granted.sock  => allow succeeded control=true drift=false$
		connect `+w.Work+`/other.sock    => deny permission_failure .* control=true drift=false$
	`, "--isolation", isolation)
	result.Want(0)
}

// busyWitness returns once its worker is past the first step and has thousands to go, with the worker's id.
func busyWitness(t *testing.T, m *harness.Machine, flags ...string) (running *harness.Process, worker int) {
	t.Helper()
	attempts := slices.Repeat([]witness.Attempt{attemptAt(witness.Spawn, "/bin/sh")}, witness.MaxSteps)
	attempts[0], attempts[1] = attemptAt(witness.OpenRead, "a.txt"), attemptAt(witness.Create, "reached")
	cmd := witnessCommand(t, m, defaultPolicy, attempts, flags...)
	specimen := filepath.Join(m.Work, "specimen.json")
	data, _ := io.ReadAll(cmd.Stdin)
	m.Write(specimen, string(data))
	cmd.Stdin, cmd.Args[slices.Index(cmd.Args, "-")] = nil, specimen
	running = m.Start(cmd)
	m.Await("the second step", func() bool {
		staged, _ := filepath.Glob(m.Path("~/.local/state/escrow/sessions/.witness-*/*") + m.Path("reached"))
		return len(staged) > 0
	})
	for family := []int{running.PID()}; len(family) > 0; family = append(family[1:], childrenOf(t, family[0])...) {
		if argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", family[0])); strings.Contains(string(argv), witness.WorkerCommand) {
			return running, family[0]
		}
	}
	t.Fatal("the worker has ended already")
	return nil, 0
}

func TestWitnessReportsALostWorker(t *testing.T) {
	for signal, want := range map[unix.Signal]struct {
		status  witness.WorkerStatus
		outcome witness.Outcome
		message string
	}{
		unix.SIGKILL: {witness.Died, witness.WorkerDied, "the worker died: it was ended by signal 9"},
		unix.SIGSTOP: {witness.Hung, witness.WorkerHung, "the worker hung: it gave no answer for 5s"},
	} {
		t.Run(string(want.status), func(t *testing.T) {
			t.Parallel()
			m := newWitnessedProject(t)
			running, worker := busyWitness(t, m, "--timeout", "5s")
			if err := unix.Kill(worker, signal); err != nil {
				t.Fatal(err)
			}
			var envelope witness.Envelope
			running.Wait().Want(1).WantStderr(want.message).JSON(&envelope)
			steps := envelope.Steps
			at := slices.IndexFunc(steps, func(s witness.Step) bool { return s.Attempt.Outcome != witness.Succeeded })
			if envelope.Worker.Status != want.status || at < 1 || steps[at].Attempt.Outcome != want.outcome || steps[at].Drift != nil ||
				describeStep(steps[len(steps)-1]) != "allow not_attempted control=true drift=null the worker did not get this far" {
				t.Errorf("worker %+v, step %d is %s", envelope.Worker, at, describeStep(steps[max(at, 0)]))
			}
			m.Sh("ls -A ~/.local/state/escrow/sessions").WantStdout("")
		})
	}
}

func TestWitnessLeavesNoSessionWhenStopped(t *testing.T) {
	m := newWitnessedProject(t)
	const sessions = "ls -A ~/.local/state/escrow/sessions"
	running, _ := busyWitness(t, m)
	running.Signal(unix.SIGTERM)
	running.Wait().Want(1).WantStderr("stopped by a signal")
	m.Sh(sessions).WantStdout("")

	running, _ = busyWitness(t, m)
	running.Signal(unix.SIGKILL)
	running.Wait()
	if listed := m.Escrow("sessions", "--json").Want(0); strings.Contains(listed.Stdout, "witness") || m.Sh(sessions).Stdout == "" {
		t.Fatalf("want a session left over, and not listed by %v", listed)
	}
	m.Await("the next witness to clear it away", func() bool {
		m.Sh("touch -c -d '1 hour ago' ~/.local/state/escrow/sessions/.witness-*")
		wantSteps(t, m, defaultPolicy, "list docs => allow succeeded")
		return m.Sh(sessions).Stdout == ""
	})
}

func TestWitnessFallsBackAsRunDoes(t *testing.T) {
	m := newWitnessedProject(t)
	defer watchHost(t, m)()
	m.Write("~/.local/specimen.json", readDotenvSpecimen)
	var envelope witness.Envelope
	m.Run(m.LikeDocker("escrow", "witness", "--json", m.Path("~/.local/specimen.json"))).Want(0).JSON(&envelope)
	if envelope.Report.Isolation != "landlock" || envelope.Summary != (witness.Summary{Agreed: 1}) || envelope.Worker.Confinement.Namespaces["user"] != "shared" {
		t.Errorf("got %+v", envelope)
	}
}
