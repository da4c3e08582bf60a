package race

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/testenv/scratch"
)

const secret = "hunter2-hunter2-hunter2"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "racer" {
		rounds, _ := strconv.Atoi(os.Args[2])
		runRacer(rounds, os.Args[3:])
		return
	}
	if scratch.Current() != "" {
		os.Exit(m.Run())
	}
	area, err := scratch.Create()
	status := 1
	if err == nil {
		// Without its log go test caches no result, which would outlive a change to escrow.
		status, err = area.Run(slices.DeleteFunc(os.Args[1:], func(arg string) bool { return strings.HasPrefix(arg, "-test.testlogfile") })...)
		err = errors.Join(err, scratch.RemoveAll(string(area)))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "race:", err)
	}
	os.Exit(status)
}

// A world is a home with a project, and files that the sandbox may not change.
type world struct {
	t             *testing.T
	home, project string
	targets       []string
}

func newWorld(t *testing.T) *world {
	work, err := os.MkdirTemp(string(scratch.Current()), "")
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, home: work + "/home", project: work + "/home/app"}
	for name, contents := range map[string]string{
		"outside/readable": "text", "home/app/staged": "text", "home/passed/protected": "text",
		"home/.ssh/id_rsa": secret, "home/app/id_rsa": secret, "home/app/.env": "API_KEY=" + secret, "home/passed/denied": secret,
	} {
		path := filepath.Join(work, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(contents), 0o600)); err != nil {
			t.Fatal(err)
		}
		w.targets = append(w.targets, path)
	}
	return w
}

// describe lists all that a call could change about the targets. Any change sets the status change time.
func (w *world) describe() (all string) {
	for _, path := range w.targets {
		var st unix.Stat_t
		err := unix.Lstat(path, &st)
		all += fmt.Sprintln(path, st.Ino, st.Mode, st.Nlink, st.Size, st.Mtim, st.Ctim, err)
	}
	return all
}

func (w *world) race(rounds int, wrapper ...string) (found tally) {
	argv := append(append(wrapper, scratch.Current().Self(), "racer", strconv.Itoa(rounds)), w.targets...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = w.project, os.Stderr
	// The keeper has the caller's environment, and the command is not given this variable.
	cmd.Env = []string{"HOME=" + w.home, "PATH=" + os.Getenv("PATH"), "GITHUB_TOKEN=" + secret}
	output, err := cmd.Output()
	if err = errors.Join(err, json.Unmarshal(output, &found)); err != nil {
		w.t.Fatalf("%v: %s", err, output)
	}
	return found
}

func TestARaceReachesNothingOutsideTheStage(t *testing.T) {
	rounds := 40
	if more, err := strconv.Atoi(os.Getenv("ESCROW_TEST_SEEDS")); err == nil {
		rounds = more
	}
	w := newWorld(t)
	before := w.describe()
	found := w.race(rounds, "escrow", "run", "-q", "--isolation", "landlock",
		"--rule", "passthrough:~/passed", "--rule", "protect:~/passed/protected", "--rule", "deny:~/passed/denied", "--")
	t.Logf("inside: %+v", found)
	if found.Secrets > 0 || found.Own == 0 || found.Refused == 0 {
		t.Errorf("want no secret, and both ends of the swaps to be reached: %+v", found)
	}
	if after := w.describe(); after != before {
		t.Errorf("the host's files were\n%sand are\n%s", before, after)
	}

	if found := w.race(rounds); found.Secrets == 0 || w.describe() == before {
		t.Errorf("without a sandbox too, the racer reads no secret or changes nothing: %+v", found)
	}
}
