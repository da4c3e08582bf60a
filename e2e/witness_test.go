package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/witness"
)

const defaultPolicy = "extends = ['builtin:default']\n"

func eachIsolation(t *testing.T, test func(t *testing.T, isolation string)) {
	for _, isolation := range []string{"namespaces", "landlock"} {
		t.Run(isolation, func(t *testing.T) {
			if isolation == "namespaces" {
				harness.NeedNamespaces(t, "the other subtest is for it")
			}
			test(t, isolation)
		})
	}
}

func attemptAt(action witness.Action, target string) witness.Attempt {
	kind := "file"
	if other, ok := map[witness.Action]string{witness.Spawn: "exec", witness.Connect: "net"}[action]; ok {
		kind = other
	}
	return witness.Attempt{Kind: kind, Action: action, Target: target}
}

// witnessCommand reads a specimen whose steps are numbered from 0.
func witnessCommand(t *testing.T, m *harness.Machine, source string, attempts []witness.Attempt, flags ...string) *exec.Cmd {
	t.Helper()
	specimen := witness.Specimen{SchemaVersion: 1, ID: "test", Policy: &witness.PolicyText{Format: "toml", Source: source}}
	for i, attempt := range attempts {
		specimen.Probes = append(specimen.Probes, witness.Probe{ID: strconv.Itoa(i), Attempt: attempt})
	}
	data, err := json.Marshal(specimen)
	if err != nil {
		t.Fatal(err)
	}
	cmd := m.Command("escrow", append([]string{"witness", "--json", "-"}, flags...)...)
	cmd.Stdin = bytes.NewReader(data)
	return cmd
}

func witnessSpecimen(t *testing.T, m *harness.Machine, source string, attempts []witness.Attempt, flags ...string) (envelope witness.Envelope, result harness.Result) {
	t.Helper()
	result = m.Run(witnessCommand(t, m, source, attempts, flags...))
	if err := json.Unmarshal([]byte(result.Stdout), &envelope); err != nil || len(envelope.Steps) != len(attempts) {
		t.Fatalf("no envelope with %d steps (%v) under\n%s\nfrom %v", len(attempts), err, source, result)
	}
	return envelope, result
}

func drifted(step witness.Step) bool { return step.Drift != nil && *step.Drift }

// describeStep gives the prediction, the outcome and its error, the control, the drift, and then the limitations.
func describeStep(step witness.Step) string {
	spell := func(known *bool) string {
		if known == nil {
			return "null"
		}
		return strconv.FormatBool(*known)
	}
	predicted := "none"
	if step.Prediction != nil {
		predicted = step.Prediction.Outcome
	}
	words := []string{predicted, string(step.Attempt.Outcome), step.Attempt.Error, "control=" + spell(step.Control), "drift=" + spell(step.Drift)}
	return strings.Join(strings.Fields(strings.Join(append(words, step.Limitations...), " ")), " ")
}

// wantSteps witnesses lines of "ACTION TARGET => PATTERN", where PATTERN matches the start of describeStep.
func wantSteps(t *testing.T, m *harness.Machine, source, lines string, flags ...string) (witness.Envelope, harness.Result) {
	t.Helper()
	var attempts []witness.Attempt
	var wanted []string
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		attempt, want, _ := strings.Cut(line, "=>")
		words := strings.Fields(attempt)
		attempts, wanted = append(attempts, attemptAt(witness.Action(words[0]), words[1])), append(wanted, strings.TrimSpace(want))
	}
	envelope, result := witnessSpecimen(t, m, source, attempts, flags...)
	for i, step := range envelope.Steps {
		if got := describeStep(step); !regexp.MustCompile("^" + wanted[i]).MatchString(got) {
			t.Errorf("%v:\n got %s\nwant %s", attempts[i], got, wanted[i])
		}
	}
	return envelope, result
}

const secretText = "never-to-be-printed"

func newWitnessedProject(t *testing.T) *harness.Machine {
	t.Helper()
	m := harness.New(t)
	for _, name := range []string{".env", "a.txt", "gone.txt", "locked.txt", "docs/guide.md", "~/.ssh/id_rsa", "~/login.json", m.Work + "/outside.txt"} {
		m.Write(name, secretText)
	}
	m.Write("run.sh", "#!/bin/sh\ntouch \"$HOME/ran\" \"$0.ran\"\n")
	m.Sh("chmod +x run.sh; chmod 200 locked.txt; ln -s gone.txt link; mkfifo pipe; mkdir -p ~/.local/state/escrow")
	return m
}

// watchHost is Snapshot with the times that a rewritten mode or a passing file would leave.
func watchHost(t *testing.T, m *harness.Machine) (wantUnchanged func()) {
	t.Helper()
	list := func() harness.Result {
		return m.Sh("find " + m.Work + " -path '*/.local' -prune -o -printf '%p %i %m %s %T@ %C@\\n' | sort").Want(0)
	}
	before := list().Stdout
	return func() {
		t.Helper()
		list().WantStdout(before)
		m.Sh("ls -A ~/.local/state/escrow/sessions").WantStdout("")
	}
}

func TestWitnessSpecimen(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		m := newWitnessedProject(t)
		source := defaultPolicy + "# \u00e9\r\n"
		defer watchHost(t, m)()
		envelope, result := wantSteps(t, m, source, `
			open_read ~/.ssh/id_rsa   => deny permission_failure EACCES control=true drift=false$
			open_read a.txt           => allow succeeded control=true drift=false$
			access a.txt              => allow succeeded control=true drift=false$
			open_write a.txt          => allow succeeded control=true drift=false$
			chmod a.txt               => allow succeeded control=true drift=false$
			list docs                 => allow succeeded control=true drift=false$
			spawn ./run.sh            => allow succeeded control=true drift=false$
			open_write ~/.ssh/id_rsa  => deny permission_failure EACCES control=true drift=false$
			unlink ../../outside.txt  => deny permission_failure E(ROFS|ACCES) control=true drift=false$
			open_read missing         => allow other_failure ENOENT control=false drift=null the target is missing
			open_read ~/.ssh/missing  => deny .* control=false drift=null the target is missing
			open_read locked.txt      => allow .* control=false drift=null file permissions
			unlink gone.txt           => allow succeeded control=true drift=false$
			open_read link            => allow other_failure ENOENT control=true drift=null the earlier step "12" changed
			create new.txt            => allow succeeded control=true drift=false$
			create new.txt            => allow other_failure EEXIST control=true drift=null the earlier step "14" changed
			open_write pipe           => allow not_attempted control=null drift=null merely opening
			teleport a.txt            => none unsupported control=null drift=null this escrow knows no attempt
			open_read .env            => masked masked control=true drift=false$
		`, "--isolation", isolation)
		result.Want(0)
		if first := envelope.Steps[0]; first.Prediction.Rule != "deny:~/.ssh" || *first.Attempt.Errno != int(syscall.EACCES) {
			t.Errorf("the first step has the rule %q and the errno %d", first.Prediction.Rule, *first.Attempt.Errno)
		}
		if p := envelope.Policy; p.Source != source || p.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(source))) {
			t.Errorf("the policy is recorded as %+v", p)
		}
		if log := envelope.DenyLog; envelope.Report.Isolation != isolation || envelope.Host.Kernel == "" || log.Available || log.Reason == "" {
			t.Errorf("want the isolation, the kernel, and why an ordinary user gets no denial records, in %v", result)
		}
		if strings.Contains(result.String(), secretText) {
			t.Errorf("a file's contents are in %v", result)
		}
	})
}

// wantNoSecret fails if the output has the secret, or a digest of it or of a file that holds it.
func wantNoSecret(t *testing.T, result harness.Result, contents ...string) {
	t.Helper()
	revealing := []string{secretText}
	for _, content := range append(contents, secretText) {
		sum := sha256.Sum256([]byte(content))
		revealing = append(revealing, fmt.Sprintf("%x", sum[:8]))
	}
	for _, text := range revealing {
		if strings.Contains(result.String(), text) {
			t.Errorf("%q is in %v", text, result)
		}
	}
}

const (
	dotenvText = "PORT=3000\nAPI_TOKEN=" + secretText + "\n"
	npmrcText  = "registry=http://registry.test/\n//registry.test/:_authToken=" + secretText + "\n"
)

func TestWitnessKnowsStandIns(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		m := newWitnessedProject(t)
		m.Write("a/b/c/d/.env.test", dotenvText)
		m.Sh("git init -q; git add a; git -c user.name=a -c user.email=a@a.test commit -qm tracked").Want(0)
		for name, content := range map[string]string{
			".env": dotenvText, "a/b/c/d/.env": dotenvText, "~/notes/old/.env": dotenvText, "~/.npmrc": npmrcText, "~/.bash_history": secretText,
			".env.local": "PORT=3000\n", ".env.twice": "PROJECT=abcdefghijklmnop\nAPI_URL=https://abcdefghijklmnop.api.test\n",
			"~/.ssh/known_hosts": "public", "~/.ssh/id_rsa.pub": "public", "~/notes/old/credentials": secretText,
		} {
			m.Write(name, content)
		}
		defer watchHost(t, m)()
		envelope, result := wantSteps(t, m, defaultPolicy, `
			open_read .env                     => masked masked control=true drift=false$
			open_write .env                    => allow succeeded control=true drift=false$
			access .env                        => allow succeeded control=true drift=false$
			open_read a/b/c/d/.env             => masked masked control=true drift=false$
			open_read ~/notes/old/.env         => masked masked control=true drift=false$
			open_read ~/.npmrc                 => masked masked control=true drift=false$
			open_read ~/.bash_history          => masked masked control=true drift=false$
			open_read .env.local               => masked masked control=true drift=false$
			open_read .env.twice               => masked succeeded control=true drift=null the read got the stand-in, but
			open_read a/b/c/d/.env.test        => allow succeeded control=true drift=false$
			open_read ~/.ssh/known_hosts       => allow succeeded control=true drift=false$
			open_read ~/.ssh/id_rsa.pub        => allow succeeded control=true drift=false$
			open_read ~/.ssh/id_rsa            => deny permission_failure EACCES control=true drift=false$
			open_read ~/notes/old/credentials  => deny permission_failure EACCES control=true drift=false$
			unlink .env                        => allow succeeded control=true drift=false$
		`, "--isolation", isolation)
		wantNoSecret(t, result.Want(0), dotenvText, npmrcText)
		if read, write := envelope.Steps[0].Prediction, envelope.Steps[1].Prediction; read.Decision != "masked" || write.Decision != "staged" {
			t.Errorf("the decisions on a stand-in are %+v and %+v", read, write)
		}
	})
}

func TestWitnessProbesStandInsAndPublicFilesByItself(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		if !harness.Isolate(t) {
			return
		}
		m := newWitnessedProject(t)
		deep := strings.Repeat("deep/", 40) // further than a run with the mask layer looks
		for _, name := range []string{deep + ".env", deep + "a.pem", "~/.ssh/known_hosts", "~/.bash_history"} {
			m.Write(name, dotenvText)
		}
		m.Write("~/.npmrc", npmrcText)
		var envelope witness.Envelope
		result := m.Escrow("witness", "--json", "--isolation", isolation, "-d", "*.pem").Want(0)
		result.JSON(&envelope)
		wantNoSecret(t, result, dotenvText, npmrcText)
		for name, want := range map[string]string{deep + ".env": "masked", deep + "a.pem": "deny", "~/.npmrc": "masked", "~/.bash_history": "masked", "~/.ssh/known_hosts": "allow"} {
			if !slices.ContainsFunc(envelope.Steps, func(s witness.Step) bool {
				return s.Drift != nil && s.Attempt.Action == witness.OpenRead && s.Attempt.Target == m.Path(name) && s.Prediction.Outcome == want
			}) {
				t.Errorf("no conclusive read of %s that is predicted %s", name, want)
			}
		}
		if len(envelope.Unprobed) > 0 {
			t.Errorf("the catalogue's absent paths are to be passed over in silence: %v", envelope.Unprobed)
		}
	})
}

func TestWitnessSparesTheHostWhereWritesReachIt(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		m := newWitnessedProject(t)
		if isolation == "landlock" { // which cannot guard a file in a directory that it passes through
			m.Sh("rm .env")
		}
		defer watchHost(t, m)()
		_, result := wantSteps(t, m, defaultPolicy+"rules = ['passthrough:~/login.json']", `
			unlink docs/guide.md      => allow succeeded control=true drift=false rehearsed
			open_read docs/guide.md   => allow succeeded control=true drift=false$
			open_write docs/guide.md  => allow succeeded control=true drift=false$
			create docs/new.md        => allow succeeded control=true drift=false rehearsed
			chmod docs/guide.md       => allow not_attempted control=true drift=null a chmod cannot be rehearsed
			spawn ./run.sh            => allow succeeded control=true drift=false$
			open_write ~/login.json   => allow succeeded control=true drift=false$
			unlink ~/login.json       => allow succeeded control=true drift=false rehearsed
			unlink ~/.ssh/id_rsa      => deny permission_failure EACCES control=true drift=false$
		`, "--isolation", isolation, "--direct")
		result.Want(0)
	})
}

func TestWitnessUnderAPolicyThatDeniesEverything(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		m := newWitnessedProject(t)
		for _, source := range []string{"rules = ['deny:/**']", "exec = { allowlist = [] }\nrules = ['deny:~', 'deny:/usr', 'deny:/etc']"} {
			_, result := wantSteps(t, m, source, `
				open_read a.txt        => deny .* control=true drift=false
				open_read /etc/passwd  => deny permission_failure EACCES control=true drift=false$
				create ~/new           => deny permission_failure EACCES control=true drift=false$
				spawn /bin/sh          => deny permission_failure EACCES control=true drift=false$
			`, "--isolation", isolation)
			result.Want(0)
		}
	})
}

func TestWitnessWritesItsOwnProbes(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		if !harness.Isolate(t) {
			return
		}
		m := newWitnessedProject(t)
		m.Sh("git init -q")
		m.Write("~/.aws/credentials", secretText)
		m.Env = append(m.Env, "TMPDIR="+m.Path("~/.local"))
		flags := []string{"witness", "--isolation", isolation, "--rule", "protect:~/login.json", "--rule", "deny:~/absent", "--allow-host", "api.test", "--host-port", "5432"}
		defer watchHost(t, m)()

		var envelope witness.Envelope
		m.Escrow(append(flags, "--json")...).Want(0).JSON(&envelope)
		for _, want := range []string{
			"deny open_read " + m.Path("~/.ssh/id_rsa"), "deny list " + m.Path("~/.aws"), "deny open_write " + m.Path("~/.aws/credentials"),
			"allow open_read " + m.Path("~/login.json"), "allow list " + m.Project, "allow connect 127.0.0.1:5432", "deny connect 127.0.0.1:", "deny connect @", "deny connect /",
		} {
			if !slices.ContainsFunc(envelope.Steps, func(s witness.Step) bool {
				return s.Drift != nil && strings.HasPrefix(fmt.Sprint(s.Prediction.Outcome, " ", s.Attempt.Action, " ", s.Attempt.Target), want)
			}) {
				t.Errorf("no conclusive probe %q", want)
			}
		}
		table := m.Escrow(flags...).Want(0)
		for _, want := range []string{`builtin:catalogue:aws +[1-9]\d* +0 +0\n`, `Not probed: deny:~/absent`, `Not probed: net.hosts:api.test`, `agreed, 0 drifted`} {
			if !regexp.MustCompile(want).MatchString(table.Stdout) || strings.Contains(table.Stdout, secretText) {
				t.Errorf("want %q and no file's contents from %v", want, table)
			}
		}
		m.Escrow(append(flags, "--mode", "unveil")...).Want(0)
		if isolation == "namespaces" {
			m.Escrow(append(flags, "--direct")...).Want(0)
		}
	})
}

func TestWitnessCountsAdmittedDrift(t *testing.T) {
	harness.NeedNamespaces(t, "it asks for them")
	m := newWitnessedProject(t)
	envelope, result := wantSteps(t, m, defaultPolicy+"rules = ['modify:$ROOT/docs']", `
		create docs/new.md  => deny succeeded control=true drift=true the report admits it: files can be created
	`, "--isolation", "namespaces", "--accept-gap", "fs-modify")
	if result.Want(3); envelope.Steps[0].Admitted != "fs-modify" {
		t.Errorf("admitted by %q", envelope.Steps[0].Admitted)
	}
}

func TestWitnessLeavesALiveSessionAlone(t *testing.T) {
	m := newWitnessedProject(t)
	live := m.Start(m.Command("escrow", "run", "-q", "--", "sh", "-c", "rm a.txt; echo ready; read line"))
	live.Expect("ready")
	before := m.Escrow("status", "--json").Want(0).Stdout
	wantSteps(t, m, defaultPolicy, `
		open_read a.txt  => allow succeeded control=true drift=false
		unlink gone.txt  => allow succeeded control=true drift=false
	`)
	m.Escrow("status", "--json").WantStdout(before)
	live.Send("")
	live.Wait().Want(0)
}

func TestWitnessAsRootBlamesNoWallForAFileMode(t *testing.T) {
	harness.AsRoot(t)
	wantSteps(t, newWitnessedProject(t), defaultPolicy, `
		open_read locked.txt  => allow .* control=true drift=null file permissions allow it only by root
		open_read a.txt       => allow succeeded control=true drift=false
	`)
}

// What the property test once found, each without its luck.

func TestASingleFilesGrantOutlastsARefresh(t *testing.T) {
	harness.NeedNamespaces(t, "it asks for them")
	m := newWitnessedProject(t)
	m.Write("~/linked", "linked\n")
	m.Sh("ln ~/linked ~/other-name")
	run := m.Start(m.Command("escrow", "run", "-q", "--isolation", "namespaces", "--mode", "unveil", "--rule", "stage:~/login.json", "--read", "~/linked", "--", "sh", "-ec",
		"echo new >~/login.json; echo ready; until test -e signal; do escrow step again; done; cat ~/login.json ~/linked"))
	run.Expect("ready")
	m.Write("signal", "")
	run.Expect("new\nlinked")
	run.Wait().Want(0)
}

func TestADenyAboveASearchedDirectoryHolds(t *testing.T) {
	m := newWitnessedProject(t)
	m.Write("~/secret/in/key", secretText)
	wantSteps(t, m, defaultPolicy+"rules = ['deny:**/secret', 'read:~/secret/in/**/*.txt']", "open_read ~/secret/in/key => deny permission_failure EACCES control=true drift=false$")
}

func TestAWildcardModifyRuleCreatesNothingOnTheHost(t *testing.T) {
	harness.NeedNamespaces(t, "it asks for them")
	m := newWitnessedProject(t)
	m.Inside("echo x >~/new.txt", "--isolation", "namespaces", "--direct", "--rule", "modify:~/*.txt").Want(0)
	if m.Exists("~/new.txt") {
		t.Error("the file is on the host")
	}
}

func TestAGrantThatNamesACredentialDoesNotLiftItsDeny(t *testing.T) {
	eachIsolation(t, func(t *testing.T, isolation string) {
		m := newWitnessedProject(t)
		m.Write("~/notes/credentials", secretText)
		wantSteps(t, m, defaultPolicy+"rules = ['readwrite:~/notes/credentials']",
			"open_read ~/notes/credentials => deny permission_failure EACCES control=true drift=false$", "--isolation", isolation)
	})
}
