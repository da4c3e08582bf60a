package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

const stateDir = `"${ESCROW_STATE_DIR:-$HOME/.local/state/escrow}"`

// storeMB is the size of the store in whole megabytes, or -1 if a file went while it was being measured.
func storeMB(m *harness.Machine) int {
	du := m.Sh("du -sk " + stateDir + "/store")
	kilobytes, err := strconv.Atoi(strings.Split(du.Stdout, "\t")[0])
	if err != nil || du.Status != 0 {
		return -1
	}
	return kilobytes / 1024
}

func wantStoreMB(t *testing.T, m *harness.Machine, want int) {
	t.Helper()
	if got := storeMB(m); got != want {
		t.Fatalf("the store has %d MB, want %d", got, want)
	}
}

func random(megabytes int, name string) string {
	return fmt.Sprintf("head -c %dM /dev/urandom >%s; ", megabytes, name)
}

func TestGCFreesWhatHasExpired(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Escrow("gc").Want(0).WantStderr("undo is kept for 30d")
	m.Inside(random(2, "dropped")).Want(0)
	m.Escrow("discard").Want(0)
	sum := m.Inside(random(3, "pending") + "cksum <pending").Want(0).Stdout
	log := m.Escrow("log", "--json").Want(0).Stdout

	m.Escrow("gc").Want(0)
	wantStoreMB(t, m, 5)
	var listed struct{ Sessions []struct{ Size int64 } }
	m.Escrow("sessions", "--json").JSON(&listed)
	if size := listed.Sessions[0].Size >> 20; size < 8 || size > 9 && !harness.InCopy() {
		t.Errorf("the session has %d MB, want 5 stored and 3 staged", size)
	}

	m.Escrow("gc", "--keep-undo", "soon").Want(2).WantStderr("30d, 12h or 0")
	m.Escrow("gc", "--keep-undo", "0").Want(0).WantStderr("1 action can no longer be undone").WantStderr("freed 2.1 MB").WantStderr("kept for 30d")
	wantStoreMB(t, m, 3)
	m.Escrow("undo").Want(1).WantStderr("expired")
	m.Escrow("log", "--json").WantStdout(log)

	m.Escrow("gc", "--set-keep-undo", "0").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("cksum <pending").WantStdout(sum)
	m.Escrow("gc", "--json").Want(0).WantStdoutPart(`"keep_undo": "0d"`)
	wantStoreMB(t, m, 0)
}

func TestSpaceComesBackByItself(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write(".gitignore", "build\n")
	m.InitGit()
	for range 5 {
		m.Inside("mkdir -p build; " + random(4, "build/out")).Want(0)
	}
	wantStoreMB(t, m, 20)
	m.Escrow("commit").Want(0)
	m.Await("a collection after the commit", func() bool { return storeMB(m) == 4 })

	// A day later, the end of a run starts one.
	m.Escrow("gc", "--set-keep-undo", "0", "--keep-undo", "1h").Want(0)
	m.Inside("true").Want(0)
	wantStoreMB(t, m, 4)
	m.Sh("touch -d '25 hours ago' " + stateDir + "/collected").Want(0)
	m.Inside("true").Want(0)
	m.Await("a collection after the run", func() bool { return storeMB(m) == 0 })
}

func TestUndoSaysWhatItCanNoLongerBringBack(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write(".gitignore", "build\n")
	m.InitGit()
	for _, word := range []string{"first", "second"} {
		m.Inside("mkdir -p build; " + random(2, "build/out") + "echo " + word + " >source").Want(0)
		m.Escrow("commit").Want(0)
	}
	m.Escrow("gc").Want(0)
	m.Escrow("undo").Want(0).WantNoStderr("leaves")
	m.Escrow("undo").Want(0).WantStderr("the undo leaves build as it is")
	m.Sh("ls . build").WantStdout(".:\nbuild\n\nbuild:\nout\n")
}

func TestPruneKeepsTheLog(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	var logs string
	for _, name := range []string{"first", "second"} {
		m.Inside(random(2, name), "-s", "work").Want(0)
		m.Escrow("discard", "-s", "work").Want(0)
		logs += m.Escrow("log", "-s", "work", "--json").Want(0).WantStdoutPart(name).Stdout
		m.Escrow("prune").Want(0).WantStderr("removed 1 session")
		wantStoreMB(t, m, 0)
		m.Escrow("log", "-s", "work", "--json", "--pruned").Want(0).WantStdout(logs)
	}
	m.Escrow("log", "--pruned").Want(1).WantStderr("no pruned session named app-")
}

func TestPruneKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	harness.NeedRealPaths(t, "removing a copy takes hundreds of writes")
	m := harness.New(t)
	for n, killed := 1, true; killed; n++ {
		name := fmt.Sprint("s", n)
		m.Inside("true", "-s", name).Want(0)
		log := m.Escrow("log", "-s", name, "--json").Want(0).WantStdoutPart("true").Stdout
		killed = killedAt(t, m, n, (*tracedCall).mutates, "prune")
		m.Sh("escrow prune && escrow gc && ls -A " + stateDir + "/sessions").Want(0).WantStdout("")
		m.Escrow("log", "-s", name, "--json", "--pruned").Want(0).WantStdout(log)
	}
}

// withGarbage leaves a store whose packs mix 2 MB that are needed with 4 MB that only expired undo needs.
// check fails unless both sessions still have what is pending.
func withGarbage(t *testing.T, m *harness.Machine) (check func()) {
	t.Helper()
	first := m.Inside(random(2, "large") + random(2, "dropped") + "echo small >small; cat large small | cksum")
	if strings.Contains(first.Stderr, "extended attribute") {
		t.Skip("tmpfs has no user attributes before Linux 6.6")
	}
	m.Escrow("discard", "dropped").Want(0)
	m.Inside(random(2, "dropped"), "-s", "other").Want(0)
	m.Escrow("discard", "-s", "other").Want(0)
	m.Inside("echo small >shared", "-s", "other").Want(0)
	wantStoreMB(t, m, 6)
	return func() {
		t.Helper()
		m.Sh("{ escrow show large; escrow show small; } | cksum; escrow show -s other shared").Want(0).WantStdout(first.Stdout + "small\n").
			WantNoStderr("damaged") // which would be repaired from the stage
	}
}

func TestGCKilledAtEveryWrite(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	check := withGarbage(t, m)
	const parts = "store sessions/*/operations"
	m.Sh("cd " + stateDir + " && tar -cf ~/saved.tar " + parts).Want(0)
	n := 1
	for ; killedAt(t, m, n, (*tracedCall).mutates, "gc", "--keep-undo", "0"); n++ {
		check()
		// The first finishes the work, and the second frees what that has copied twice.
		m.Sh("escrow gc --keep-undo 0 && escrow gc").Want(0)
		wantStoreMB(t, m, 2)
		check()
		m.Sh("cd " + stateDir + " && rm -r " + parts + " && tar -xf ~/saved.tar").Want(0)
	}
	if n < 10 {
		t.Errorf("the collection made only %d writes", n)
	}
}

func TestGCOnAFullDisk(t *testing.T) {
	t.Parallel()
	if !harness.Isolate(t) {
		return
	}
	m := harness.New(t)
	m.MountTmpfs(m.Work+"/disk", 64<<20)
	m.Env = append(m.Env, "ESCROW_STATE_DIR="+m.Work+"/disk/state")
	check := withGarbage(t, m)
	m.Sh("cat /dev/zero >$ESCROW_STATE_DIR/../filler").Want(1)
	// The pack that holds only garbage makes the room for rewriting the other, or else that one stays.
	m.Escrow("gc", "--keep-undo", "0").WantStderr("freed ").WantNoStderr("freed 0 B")
	if size := storeMB(m); size > 4 {
		t.Errorf("the store still has %d MB", size)
	}
	check()
	m.Sh("rm $ESCROW_STATE_DIR/../filler; escrow gc").Want(0)
	wantStoreMB(t, m, 2)
	check()
}

// The sessions stage contents again just after those have become garbage, which is when a collection could take them.
func TestGCBesideLiveSessions(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Sh(random(2, "large") + "echo small >small").Want(0)
	sum := m.Sh("cat large small | cksum").Stdout
	live := m.Live("--steps", "shell")
	collector := m.Start(m.Command("sh", "-ec", "until test -e ~/stop; do escrow gc --keep-undo 0; echo collected; done"))
	for round := range 15 {
		const copyBoth = "cp large large.new; cp small small.new"
		const showBoth = "{ escrow show $s large.new; escrow show $s small.new; } | cksum"
		live.Step(copyBoth)
		m.Sh(showBoth + "; escrow discard").Want(0).WantStdout(sum).WantNoStderr("damaged")
		m.Inside(copyBoth, "-s", "idle").Want(0)
		if round%3 == 0 {
			collector.Expect("collected\n")
		}
		m.Sh("s=-sidle; " + showBoth + "; escrow discard $s").Want(0).WantStdout(sum).WantNoStderr("damaged")
	}
	live.Step("cp large kept")
	m.Write("~/stop", "")
	collector.Wait().Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("cmp large kept").Want(0)
	live.Wait().Want(0)
}
