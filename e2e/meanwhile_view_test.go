package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestACopyOfAFileThatTheHostRewroteIsWhole(t *testing.T) {
	t.Parallel()
	const old = "the old text\n"
	for name, saved := range map[string]string{"longer": strings.Repeat("a much longer text\n", 500), "shorter": "new\n"} {
		t.Run(name, func(t *testing.T) {
			eachCase(t, map[string]string{
				"cp": "cp f copy", "cat": "cat f >copy", "a pipe": "cat f | cat >copy", "mv": "mv f copy", "an append": ": >>f; cp f copy",
			}, func(t *testing.T, m *harness.Machine, command string) {
				m.Write("f", old)
				finish := m.Pause("cat f", command+"; cat copy")
				m.Write("f", saved)
				if got := finish(); got != old && got != saved {
					t.Fatalf("the copy holds %.60q, which neither side wrote", got)
				}
			})
		})
	}
}

func TestTheNextStepSeesTheUsersEditToAPendingFile(t *testing.T) {
	t.Parallel()
	for way, save := range waysToSave {
		t.Run(way, func(t *testing.T) {
			liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
				step("sed -i s/2/agent/ f")
				m.Sh(fmt.Sprintf(save, "s/8/user/", "f")).Want(0)
				wantText(t, "f inside", step("cat f"), nineLinesWith("2", "agent", "8", "user"))
				m.WantPending("modified f")
				m.Escrow("diff").Want(0).WantStdoutPart("-2\n+agent\n")

				// The merged line is now the sandbox's to change, like any other.
				step("sed -i s/user/reworded/ f")
				m.Sh(fmt.Sprintf(save, "s/5/again/", "f")).Want(0)
				all := nineLinesWith("2", "agent", "5", "again", "8", "reworded")
				wantText(t, "f inside", step("cat f"), all)
				wantCommitted(t, m, "f", all)
			})
		})
	}
}

func TestTheNextStepSeesTheUsersChmodOfAPendingFile(t *testing.T) {
	liveAndIdle(t, "echo old >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("echo agent >f")
		m.Sh("chmod 755 f").Want(0)
		const show, want = "ls -l f | cut -c 1-10; cat f", "-rwxr-xr-x\nagent\n"
		wantText(t, "f inside", step(show), want)
		m.Escrow("commit").Want(0)
		m.Sh(show).WantStdout(want)
	})
}

func TestTheNextStepSeesTheUsersEditToAFileThatItRenamed(t *testing.T) {
	liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("mv f g")
		m.Sh("sed -i s/8/user/ f").Want(0)
		wantText(t, "the project inside", step("ls; cat g"), "g\n"+nineLinesWith("8", "user"))
		wantCommitted(t, m, "g", nineLinesWith("8", "user"))
		m.Sh("ls").WantStdout("g\n")
	})
}

func TestAMergedEditOfTheUsersOutlastsARewind(t *testing.T) {
	liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("sed -i s/2/first/ f")
		m.Sh("sed -i s/8/user/ f").Want(0)
		step("sed -i s/5/second/ f")
		m.Escrow("rewind", "1").Want(0)
		want := nineLinesWith("2", "first", "8", "user")
		wantText(t, "f inside", step("cat f"), want)
		wantCommitted(t, m, "f", want)
	})
}

func TestStatusTellsAConflictFromACleanMerge(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("for f in clashes merges removed alone; do seq 9 >$f; done").Want(0)
	m.Inside("sed -i s/2/agent/ clashes merges removed alone").Want(0)
	m.Sh("sed -i s/2/user/ clashes; sed -i s/8/user/ merges; rm removed").Want(0)
	const conflict = " (both sides) (conflict)"
	m.WantPending("modified alone", "modified clashes"+conflict, "modified merges (both sides)", "modified removed"+conflict)
	for line := range strings.Lines(m.Escrow("status").Want(0).Stdout) {
		clashes := strings.Contains(line, " clashes") || strings.Contains(line, " removed")
		if !strings.HasPrefix(line, "Step") && strings.HasPrefix(line, " ") && strings.Contains(strings.ToLower(line), "conflict") != clashes {
			t.Errorf("status says %q", line)
		}
	}

	agents := nineLinesWith("2", "agent")
	m.Inside("cat clashes removed merges").Want(0).WantStdout(agents + agents + nineLinesWith("2", "agent", "8", "user"))
	m.WantPending("modified alone", "modified clashes"+conflict, "modified merges", "modified removed"+conflict)
	wantConflict(t, m, "clashes", agents)
}

func TestAConflictLastsUntilTheUserTakesTheEditBack(t *testing.T) {
	liveAndIdle(t, "seq 9 >f", func(t *testing.T, m *harness.Machine, step stepper) {
		step("sed -i s/2/agent/ f")
		m.Sh("sed -i s/2/user/ f").Want(0)
		wantText(t, "f inside", step("sed -i s/5/more/ f; cat f"), nineLinesWith("2", "agent", "5", "more"))
		m.WantPending("modified f (both sides) (conflict)")
		wantConflict(t, m, "f", nineLinesWith("2", "agent", "5", "more"))

		m.Write("f", nineLinesWith("8", "user"))
		want := nineLinesWith("2", "agent", "5", "more", "8", "user")
		wantText(t, "f inside", step("cat f"), want)
		wantCommitted(t, m, "f", want)
	})
}

// awaitLine waits until the shell reads a line from a file. It uses only builtins, so no step begins or ends.
func awaitLine(m *harness.Machine, shell harness.Live, path, line string) {
	m.Await(fmt.Sprintf("%q in %s", line, path), func() bool {
		return shell.Do("text=; read -r text <"+path+`; echo "$text"`) == line+"\n"
	})
}

func TestARunningServerReadsASavedFile(t *testing.T) {
	eachCase(t, waysToSave, func(_ *testing.T, m *harness.Machine, save string) {
		m.Write("src/page", "first\n")
		server := m.Live()
		awaitLine(m, server, "src/page", "first")
		for _, text := range []string{"second", "third"} {
			m.Sh(fmt.Sprintf(save, "s/.*/"+text+"/", "src/page")).Want(0)
			awaitLine(m, server, "src/page", text)
		}
		server.Wait().Want(0)
		m.WantPending()
	})
}

// An overlay keeps a name that is in use, and with it the file that the host has replaced.
func TestARunningServerReadsAFileThatWasSavedWhileItHadItOpen(t *testing.T) {
	type file struct {
		path  string
		flags []string
	}
	eachCase(t, map[string]file{
		"in the project": {path: "src/page"},
		"in the home":    {path: "~/.notes"},
		"passed through": {"~/.claude/.credentials.json", []string{"--agent", "claude", "--allow-cred", "claude"}},
	}, func(_ *testing.T, m *harness.Machine, f file) {
		m.Write(f.path, "first\n")
		server := m.Live(f.flags...)
		for _, text := range []string{"second", "third"} {
			server.Do("exec 3<" + f.path)
			m.Sh(fmt.Sprintf(waysToSave["by rename"], "s/.*/"+text+"/", f.path)).Want(0)
			awaitLine(m, server, f.path, text)
		}
		server.Wait().Want(0)
		m.WantPending()
	})
}

func TestAnAgentSavesItsLoginOverOneThatWasRefreshedWhileItHadItOpen(t *testing.T) {
	t.Parallel()
	harness.NeedNamespaces(t, "only an overlay needs a copy of the host's new file")
	const login = "~/.claude/.credentials.json"
	m := harness.New(t)
	m.Write(login, "first\n")
	agent := m.Live("--agent", "claude", "--allow-cred", "claude")
	agent.Do("exec 3<" + login)
	m.Sh("sed -i s/first/host/ " + login).Want(0)
	awaitLine(m, agent, login, "host")
	agent.Do("echo agent >" + login)
	agent.Wait().Want(0)
	m.Sh("cat " + login + "*").WantStdout("agent\n") // no version has been put beside it
	m.WantPending()
}

func TestARunningServerReadsAFileThatWasMissing(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	server := m.Live()
	server.Do("test ! -e src/page")
	m.Write("src/page", "new\n")
	awaitLine(m, server, "src/page", "new")
	server.Wait().Want(0)
	m.WantPending()
}

func TestAnIdleAgentSeesALoginThatWasRefreshedElsewhere(t *testing.T) {
	eachCase(t, waysToSave, func(t *testing.T, m *harness.Machine, save string) {
		const login = "~/.claude/.credentials.json"
		m.Write(login, "first\n")
		agent := m.Live("--agent", "claude", "--allow-cred", "claude")
		awaitLine(m, agent, login, "first")
		for _, text := range []string{"second", "third"} {
			m.Sh(fmt.Sprintf(save, "s/.*/"+text+"/", login)).Want(0)
			awaitLine(m, agent, login, text)
		}
		agent.Wait().Want(0)
		wantText(t, "the host's login", m.Read(login), "third\n")
		m.WantPending()
	})
}

// The second command ends two conflicts at once, and is still running when escrow begins to follow the host.
func TestAnEditFromBeforeTheRunDoesNotSurfaceInTheMiddleOfACommand(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("echo old >f; mkdir g; echo old >g/a").Want(0)
	m.Inside("rm f; echo agent >g/a").Want(0)
	m.Sh("chmod 755 f; rm -r g; echo user >g").Want(0)
	m.Inside("echo new >f; rm g/a; sleep .3; ls -ld f g | cut -c 1-4").Want(0).WantStdout("-rw-\ndrwx\n")
	m.Inside("ls -l f | cut -c 1-4; cat f g").Want(0).WantStdout("-rwx\nnew\nuser\n")
}

func TestADiscardTakesNoFileThatStatusDidNotPairWithIt(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh("seq 9 >old").Want(0)
	m.Inside("cp old copy").Want(0)
	m.Inside("rm old").Want(0)
	m.Escrow("discard", "old").Want(0)
	m.WantPending("added copy")

	// The other way round, the contents would be left under no name at all.
	m.Escrow("undo").Want(0)
	m.Escrow("discard", "copy").Want(0)
	m.WantPending()
}
