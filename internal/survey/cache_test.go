package survey

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
)

// cachedFixture is a project large enough to be cached, with its cache's path.
func cachedFixture(t *testing.T) (*fixture, string) {
	f := newFixture(t, "d0/.env", "~/state/")
	fd, err := unix.Open(f.root, unix.O_RDONLY, 0)
	f.must(err)
	defer unix.Close(fd)
	if !hasReliableStamps(fd) {
		t.Skip("the temporary directory is on a file system that is never cached")
	}
	for i := range 2 * worthCaching {
		f.create(fmt.Sprintf("d%d/%d.go", i%10, i))
	}
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(60 * time.Millisecond) {
		f.expect(f.find(), plan.Mask, "d0/.env")
		if saved := cacheFor(f.path("~/state/cache"), f.load(policy.Flags{})); len(saved.load()) == 11 {
			return f, saved.path
		}
		f.must(os.RemoveAll(f.path("~/state/cache")))
	}
	t.Fatal("no cache was written")
	return nil, ""
}

func TestAnUnchangedTreeIsNotReadAgain(t *testing.T) {
	f, _ := cachedFixture(t)
	c := newClassifier(f.load(policy.Flags{}))
	result := searchCached(&walk{classifier: c}, c.roots, f.path("~/state/cache"))
	if result.scanned != 0 || len(result.matches) != 1 {
		t.Errorf("read %d entries and saw %v", result.scanned, result.matches)
	}
}

func TestTheCacheHidesNoChange(t *testing.T) {
	f, _ := cachedFixture(t)
	info, err := os.Stat(f.path("d1"))
	f.must(err)
	f.create("d1/.env", "d2/new/.env")
	f.must(os.Chtimes(f.path("d1"), info.ModTime(), info.ModTime()))
	f.must(os.Rename(f.path("d0"), f.path("d3/moved")))
	f.expect(f.find(), plan.Mask, "d1/.env", "d2/new/.env", "d3/moved/.env")

	findings, err := Find(f.load(policy.Flags{AllowCred: []string{"dotenv"}, Deny: []string{"599.go"}}), f.path("~/state/cache"))
	f.must(err)
	f.expect(findings, plan.Mask, "d9/599.go")
}

func TestACacheForOtherRulesIsIgnored(t *testing.T) {
	f, _ := cachedFixture(t)
	f.expect(f.find("deny:**/1.go"), plan.Mask, "d0/.env", "d1/1.go")
	f.expect(f.find("deny:**/2.go"), plan.Mask, "d0/.env", "d2/2.go")
}

func TestADamagedCacheIsIgnored(t *testing.T) {
	f, path := cachedFixture(t)
	good, err := os.ReadFile(path)
	f.must(err)
	saved := cacheFor(filepath.Dir(path), f.load(policy.Flags{}))
	for at := range good {
		flipped := append([]byte{}, good...)
		flipped[at] ^= 1
		for _, damaged := range [][]byte{flipped, good[:at]} {
			f.must(os.WriteFile(path, damaged, 0o600))
			if saved.load() != nil {
				t.Fatalf("damage at byte %d went unnoticed", at)
			}
		}
	}
	f.expect(f.find(), plan.Mask, "d0/.env")
}

func TestASmallProjectWritesNoCache(t *testing.T) {
	f := newFixture(t, "a/b.go", ".env")
	time.Sleep(60 * time.Millisecond)
	f.expect(f.find(), plan.Mask, ".env")
	if _, err := os.Stat(f.path("~/state")); !os.IsNotExist(err) {
		t.Errorf("the state directory: %v", err)
	}
}

func TestAStampFromTheCurrentTickIsNotTrusted(t *testing.T) {
	now := time.Unix(1000, 500_000_000)
	for age, want := range map[time.Duration]bool{
		-time.Hour: false, 0: false, 10 * time.Millisecond: false, 100 * time.Millisecond: true,
		500 * time.Millisecond: false, 1500 * time.Millisecond: true, // whole seconds: the clock may be that coarse
	} {
		if got := (stamp{ctime: now.Add(-age).UnixNano()}).isStableAt(now); got != want {
			t.Errorf("settled after %v: %v", age, got)
		}
	}
}

func FuzzDecodeListings(f *testing.F) {
	f.Add(encodeListings(map[string]listing{"/a": {stamp{1, 2, 3, 4}, []entry{{"b", unix.DT_DIR, true}}, true}}, "key"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if listings := decodeListings(data, "key"); listings != nil {
			if again := decodeListings(encodeListings(listings, "key"), "key"); !reflect.DeepEqual(again, listings) {
				t.Errorf("%v came back as %v", listings, again)
			}
		}
	})
}

// BenchmarkFind surveys and compiles, with 15 globs, trees of 9 files to a directory as Go's source has.
func BenchmarkFind(b *testing.B) {
	var rules []string
	for _, glob := range []string{"*.pem", "*.key", "*.p12", "*.pfx", "*.jks", ".env*", "secrets", "*.tfstate", "id_*", "*.kdbx", "*secret*", "*.sqlite", "private/*.json", "*.ovpn", ".htpasswd"} {
		rules = append(rules, "deny:**/"+glob)
	}
	for _, files := range []int{45, 11_500, 115_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			f := newFixture(b)
			for i := range files {
				f.create(fmt.Sprintf("p%d/q%d/r%d/file%d.go", i/900, i/90, i/9, i))
			}
			time.Sleep(100 * time.Millisecond)
			p := f.load(policy.Flags{Rules: rules})
			for _, mode := range [][2]string{{"first", ""}, {"again", f.path("~/state/cache")}} {
				b.Run(mode[0], func(b *testing.B) {
					_, err := Find(p, mode[1])
					f.must(err)
					for b.Loop() {
						findings, err := Find(p, mode[1])
						f.must(err)
						compile(findings)
					}
				})
			}
		})
	}
}
