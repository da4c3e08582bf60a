package survey

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

type watched struct {
	*fixture
	*Watcher
	batches chan []plan.Mount
	marks   int
}

func (f *fixture) watch(rules ...string) *watched {
	f.Helper()
	findings := f.find(append(rules, "deny:**/*.mark")...)
	compiled, _ := compile(findings)
	w := &watched{fixture: f, batches: make(chan []plan.Mount, 1000)}
	w.Watcher = Watch(findings.Policy, []string{f.home}, func(mounts []plan.Mount) { w.batches <- mounts }, compiled.Mounts...)
	f.Cleanup(func() { f.must(w.Close()) })
	return w
}

// await returns the mounts that are reported until all of names have one of this kind.
func (w *watched) await(kind plan.MountKind, names ...string) (mounts []plan.Mount) {
	w.Helper()
	for timeout := time.After(10 * time.Second); len(names) > 0; {
		select {
		case batch := <-w.batches:
			mounts = append(mounts, batch...)
			got := w.namesOf(kind, batch)
			names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(got, name) })
		case <-timeout:
			w.Fatalf("no %s was reported for %q", kind, names)
		}
	}
	return mounts
}

// flush returns all that is reported for the changes made so far.
func (w *watched) flush() []plan.Mount {
	w.Helper()
	w.marks++
	mark := fmt.Sprintf("%d.mark", w.marks)
	w.create(mark)
	return slices.DeleteFunc(w.await(plan.Mask, mark), func(m plan.Mount) bool { return strings.HasSuffix(m.Path, ".mark") })
}

func (w *watched) replace(name string) {
	w.Helper()
	w.write(name+".tmp", "replaced")
	w.must(os.Rename(w.path(name+".tmp"), w.path(name)))
}

func TestWatchReportsWhatTheHostBringsIn(t *testing.T) {
	for _, polling := range []bool{false, true} {
		t.Run(fmt.Sprint("polling=", polling), func(t *testing.T) {
			w := newFixture(t, "old/.env", "~/outside/deep/.env", "~/vault/conf", "~/src/lib/.git/HEAD", "~/src/lib/docs/").
				watch("deny:~/logs/*/token", "protect:**/*.lock", "read:~/src/lib/docs")
			w.await(plan.Mask, "old/.env")
			if polling {
				w.mutex.Lock()
				w.fallBackToPolling(unix.ENOSPC)
				w.mutex.Unlock()
			}
			for _, name := range []string{".env", "a/b/c/.env", "~/.config/gh/hosts.yml", "~/logs/1/token", "~/logs/2/token", "~/src/lib/new"} {
				w.create(name)
				w.await(plan.Mask, name)
			}
			w.create("a/x.lock")
			w.await(plan.Protect, "a/x.lock")
			w.flush()

			w.replace("old/.env")
			w.await(plan.Mask, "old/.env")
			w.must(os.Rename(w.path("~/outside"), w.path("in")))
			w.await(plan.Mask, "in/deep/.env")
			w.must(os.Rename(w.path("in"), w.path("a/moved")))
			w.await(plan.Mask, "a/moved/deep/.env")
			w.create("a/moved/deep/.netrc")
			w.await(plan.Mask, "a/moved/deep/.netrc")

			w.create("a/.env -> ~/vault/conf")
			w.await(plan.Mask, "~/vault/conf")
			w.flush()
			w.replace("~/vault/conf")
			w.await(plan.Mask, "~/vault/conf")

			w.create("~/dotfiles/cargo/credentials.toml", "~/.cargo -> ~/dotfiles/cargo")
			w.await(plan.Mask, "~/dotfiles/cargo/credentials.toml")

			w.flush()
			w.create("plain.go", "a/.env.example", "~/notes")
			if extra := w.flush(); len(extra) > 0 {
				t.Errorf("ordinary files gave %v", extra)
			}
			if err := w.Degraded(); polling != strings.Contains(hint.Of(err), "max_user_watches") {
				t.Errorf("Degraded: %v", err)
			}
		})
	}
}

func TestWatchFollowsAProjectThatIsReplaced(t *testing.T) {
	w := newFixture(t, "~/next/sub/.env").watch()
	w.must(os.Rename(w.root, w.path("~/previous")))
	w.must(os.Rename(w.path("~/next"), w.root))
	w.await(plan.Mask, "sub/.env")
	w.create("sub/.netrc")
	w.await(plan.Mask, "sub/.netrc")
}

func TestWatchDeniesATrackedFileOnceItIsEdited(t *testing.T) {
	f := newFixture(t, ".env")
	f.git("init", "-q")
	f.git("add", ".env")
	w := f.watch()
	if masks := w.namesOf(plan.Mask, w.flush()); len(masks) > 0 {
		t.Fatalf("masked at first: %q", masks)
	}
	w.write(".env", "a real secret")
	w.await(plan.Mask, ".env")
}

func TestWatchProtectsOnlyTheRiskyFilesThatExisted(t *testing.T) {
	f := newFixture(t, ".git/config")
	f.direct = true
	w := f.watch()
	w.flush()
	w.create("clone/.git/config")
	w.replace(".git/config")
	mounts := w.flush()
	if protects, pins := w.namesOf(plan.Protect, mounts), w.namesOf(plan.Pin, mounts); !slices.Equal(protects, []string{".git/config"}) || !slices.Equal(pins, []string{".git"}) {
		t.Errorf("protected %q and pinned %q", protects, pins)
	}
}

func TestChanged(t *testing.T) {
	w := newFixture(t, "edit", "chmod", "gone", "dir/from", "~/dotfile", "~/deep/file").watch()
	if _, all := w.Changed(); !all {
		t.Error("the first call knows what changed")
	}
	w.create("edit", "dir/new", "~/dotfile", "~/deep/file")
	w.must(os.Chmod(w.path("chmod"), 0o600))
	w.must(os.Remove(w.path("gone")))
	w.must(os.Rename(w.path("dir/from"), w.path("to")))
	want := map[string]Change{
		w.path("~/dotfile"): {Written: true}, w.path("edit"): {Written: true}, w.path("chmod"): {Altered: true},
		w.path("dir/from"): {Left: true}, w.path("gone"): {Left: true},
		w.path("dir/new"): {Arrived: true, Written: true, New: true}, w.path("to"): {Arrived: true, New: true},
	}
	<-w.News()
	if got, all := w.Changed(); all || !maps.Equal(got, want) {
		t.Errorf("changed %v, all %v; want %v", got, all, want)
	}
	if got, all := w.Changed(); all || len(got) > 0 {
		t.Errorf("with no change: %v, all %v", got, all)
	}
}

func TestWatchSurvivesAnOverflow(t *testing.T) {
	w := newFixture(t, "a", "b").watch()
	w.Changed()
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	w.must(err)
	var queue int
	if _, err := fmt.Sscan(string(limit), &queue); err != nil || queue > 100_000 {
		t.Skipf("the inotify queue is too long to fill: %s", limit)
	}
	w.mutex.Lock()
	for i := range queue + 1 {
		w.must(os.Chmod(w.path(string(rune('a'+i%2))), 0o600))
	}
	w.create("late/.env")
	w.mutex.Unlock()
	w.await(plan.Mask, "late/.env")
	if _, all := w.Changed(); !all {
		t.Error("events were lost, yet Changed claims to know them")
	}
}

// BenchmarkWatch measures the time from creating a denied file to its report.
func BenchmarkWatch(b *testing.B) {
	w := newFixture(b).watch()
	for b.Loop() {
		w.flush()
	}
}

func TestWatchNamesTheDirectoriesThatChangedBeforeItBegan(t *testing.T) {
	f := newFixture(t, "quiet/f", "deep/busy/f")
	moment := time.Now().UnixNano() + 1
	tree.AwaitClock(moment)
	f.create("deep/busy/new")
	w := f.watch()
	if got, want := w.DirsChangedUnseen(moment), []string{f.path("deep/busy")}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if again := w.DirsChangedUnseen(moment); len(again) > 0 {
		t.Errorf("%q were named twice", again)
	}
}
