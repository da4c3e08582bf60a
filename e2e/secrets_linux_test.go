package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv"
)

// greedyReader lists and opens in a loop, and also tries the names that are about to be made.
// When its input ends it prints how many secrets, and how many plain files, it has read.
const greedyReader = `
import os, select, sys
tops, secrets, plain = sys.argv[1:], set(), set()
def read(path):
    try:
        text = open(path).read()
    except OSError:
        return
    (secrets if "hunter" in text else plain if "plain" in text else set()).add(text)
def sweep():
    for top in tops:
        for _ in range(20):
            for name in ("old0/.env", "old1/.env.swp", "old2/id_rsa"):
                read(top + "/" + name)
        for folder, _, names in os.walk(top):
            for name in names:
                read(folder + "/" + name)
print("ready", flush=True)
while not select.select([0], [], [], 0)[0]:
    sweep()
sweep()
print(len(secrets), len(plain))
`

// saveSecrets makes and saves secrets below each of tops, as editors and tools do.
func saveSecrets(t *testing.T, count int, tops ...string) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for i := range count {
		top, name := tops[i%len(tops)], []string{".env", ".env.swp", "id_rsa", ".env.local", ".env~"}[i%5]
		dir, secret := fmt.Sprintf("%s/old%d", top, i%7), fmt.Appendf(nil, "KEY=hunter%dx\n", i)
		if i%3 == 0 {
			dir = fmt.Sprintf("%s/new%d/below", top, i/30)
			check(os.MkdirAll(dir, 0o755))
		}
		switch path := filepath.Join(dir, name); i / 5 % 3 {
		case 0:
			check(os.WriteFile(path, secret, 0o600))
		case 1:
			check(os.WriteFile(path+".tmp", secret, 0o600))
			check(os.Rename(path+".tmp", path))
		default:
			_ = os.Remove(path) // most are not there yet
			check(os.WriteFile(path, secret, 0o600))
		}
		if i%50 == 0 {
			check(os.WriteFile(filepath.Join(dir, "notes"), fmt.Appendf(nil, "plain %d", i), 0o644))
		}
		// The reader is to be somewhere else each time.
		_ = filepath.WalkDir(top, func(string, os.DirEntry, error) error { return nil })
	}
}

func TestNoNewSecretIsEverRead(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "python3")
	race := func(count int, prefix ...string) (secrets, plain int) {
		m := harness.New(t)
		m.Sh("for i in 0 1 2 3 4 5 6; do mkdir -p here/old$i ~/far/away/old$i; done; echo plain > here/notes").Want(0)
		argv := slices.Concat(prefix, []string{"python3", "-c", greedyReader, "here", m.Path("~/far/away")})
		reader := m.Start(m.Command(argv[0], argv[1:]...))
		reader.Expect("ready\n")
		saveSecrets(t, count, m.Path("here"), m.Path("~/far/away"))
		counts := strings.Fields(reader.Wait().Want(0).Stdout)
		secrets, _ = strconv.Atoi(counts[len(counts)-2])
		plain, _ = strconv.Atoi(counts[len(counts)-1])
		return secrets, plain
	}
	if secrets, _ := race(50); secrets == 0 {
		t.Fatal("the reader gets no secret even without escrow")
	}
	if secrets, plain := race(1000, "escrow", "run", "-q", "--"); secrets != 0 || plain == 0 {
		t.Errorf("the reader got %d of 1,000 secrets, and %d plain files", secrets, plain)
	}
}

// The keeper reads through the layer that it serves, so its death must not leave it waiting for itself.
func TestAKeeperThatIsKilledWhileNamesAreLookedUpEnds(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write(".env", "KEY=hunter\n")
	for range 10 {
		live := m.Live()
		live.Do(`(i=0; while :; do i=$((i+1)); echo $i > "file$i"; mv "file$i" last; cat .env; done) >/dev/null 2>&1 & until [ -e last ]; do :; done`)
		live.KillKeeper()
		m.Escrow("discard").Want(0)
	}
	if got := m.Inside("cat .env").Want(0).Stdout; !strings.HasPrefix(got, "KEY=escrow-placeholder-") || m.Read(".env") != "KEY=hunter\n" {
		t.Errorf("afterwards the sandbox reads %q, and the host %q", got, m.Read(".env"))
	}
}
