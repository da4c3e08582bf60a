package reftable

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/escrow/escrow/internal/testenv"
)

// repository is one that real git works on.
type repository struct {
	*testing.T
	dir string
}

func (r repository) sh(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = r.dir, []string{"PATH=" + testenv.CurrentGit(r) + ":" + os.Getenv("PATH"), "HOME=" + r.dir, "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (r repository) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r repository) read() (*Stack, Contents) {
	r.Helper()
	read := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(r.dir, ".git", Dir, name)) }
	list, err := read(ListName)
	r.check(err)
	files, err := Load(list, read)
	r.check(err)
	stack, err := NewStack(files)
	r.check(err)
	contents, err := stack.Contents()
	r.check(err)
	return stack, contents
}

// wantAgreement compares contents with what git lists, and with what it finds by each name.
func (r repository) wantAgreement(contents Contents) {
	r.Helper()
	var refs, logs, names, ids strings.Builder
	for _, name := range unionOfKeys(contents.Refs) {
		ref, log := contents.Refs[name], contents.Logs[name]
		if ref.ID == "" || !strings.HasPrefix(name, "refs/") {
			continue
		}
		fmt.Fprintln(&refs, name, ref.ID, ref.Peeled)
		if strings.HasSuffix(name, "00") && len(log) > 0 {
			fmt.Fprintf(&names, "%s %s@{0} ", name, name)
			fmt.Fprintf(&ids, "%s\n%s\n", ref.ID, log[len(log)-1].New)
		}
	}
	for _, entry := range contents.Logs["refs/heads/main"] {
		fmt.Fprintf(&logs, "%s %s %s", entry.New, entry.Email, entry.Message)
	}
	got := r.sh("git refs verify; git fsck --no-dangling; git for-each-ref --format='%(refname) %(objectname) %(*objectname)'; git reflog --format='%H %ge %gs' main | tac; git rev-parse " + names.String())
	if diff := cmp.Diff(refs.String()+logs.String()+ids.String(), got); diff != "" {
		r.Fatalf("git differs (-escrow +git):\n%s", diff)
	}
}

func TestAgreesWithGit(t *testing.T) {
	for format, idSize := range map[string]int{"sha1": sha1Size, "sha256": sha256Size} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			r := repository{t, t.TempDir()}
			r.sh(`git config --global user.name T; git config --global user.email t@example.com; git config --global maintenance.auto false
				git init -q -b main --ref-format=reftable --object-format=` + format + `
				for n in 1 2 3; do git commit -q --allow-empty -m $n; done; git tag -am v1 v1
				seq -f 'create refs/heads/old/%g HEAD' 1500 | git update-ref -m many --stdin
				git branch -qD old/7; git reflog delete 'main@{1}'`)
			stack, contents := r.read()
			r.wantAgreement(contents)

			main := contents.Refs["refs/heads/main"]
			for n := range 1500 {
				name := fmt.Sprint("refs/heads/new/", n)
				contents.Refs[name] = main
				contents.Logs[name] = []LogEntry{{strings.Repeat("0", 2*idSize), main.ID, "A", "a@example.com", 1 << 33, -130, "made\n"}}
			}
			contents.Refs["refs/tags/v2"], contents.Logs["refs/heads/main"] = contents.Refs["refs/tags/v1"], contents.Logs["refs/heads/main"][1:]
			delete(contents.Refs, "refs/heads/old/8")
			delete(contents.Logs, "refs/heads/old/8")
			files, err := stack.Extend(contents, idSize)
			r.check(err)
			for _, file := range []File{files[len(files)-1], {ListName, List(files)}} {
				r.check(os.WriteFile(filepath.Join(r.dir, ".git", Dir, file.Name), file.Data, 0o600))
			}
			for _, script := range []string{"true", "git pack-refs --all"} {
				r.sh(script)
				r.wantAgreement(contents)
				if _, read := r.read(); !cmp.Equal(contents, read) {
					t.Fatalf("after %s (-written +read):\n%s", script, cmp.Diff(contents, read))
				}
			}
		})
	}
}

// contentsOf reads words such as "main=ab", for a ref that was at the object a and is now at b.
func contentsOf(refs string) Contents {
	contents := Contents{map[string]Ref{}, map[string][]LogEntry{}}
	for word := range strings.FieldsSeq(refs) {
		name, moves, _ := strings.Cut(word, "=")
		name = "refs/" + name
		for _, move := range moves {
			id := strings.Repeat(string(move), 2*sha1Size)
			contents.Refs[name], contents.Logs[name] = Ref{ID: id}, append(contents.Logs[name], LogEntry{Old: id, New: id})
		}
	}
	return contents
}

func TestMerge(t *testing.T) {
	for _, c := range []struct{ base, host, theirs, want, conflict string }{
		{base: "x=a y=a", host: "x=ab y=a", theirs: "x=a y=ac z=d", want: "x=ab y=ac z=d"},
		{base: "x=a y=a", host: "y=a", theirs: "x=a", want: ""},
		{base: "x=ab", host: "x=b", theirs: "x=abc", want: "x=bc"},
		{base: "x=ab", host: "x=abc", theirs: "x=b", want: "x=bc"},
		{base: "x=a", host: "x=ab", theirs: "x=abc", want: "x=abc"},
		{base: "x=a", host: "x=ab", theirs: "x=ac", conflict: "refs/x"},
		{base: "x=a", host: "x=ab", theirs: "", conflict: "refs/x"},
		{base: "", host: "x=a", theirs: "x/y=a", conflict: "refs/x"},
		{base: "stash=ab", host: "stash=abc", theirs: "stash=b", conflict: "refs/stash"},
	} {
		base, host, theirs := contentsOf(c.base), contentsOf(c.host), contentsOf(c.theirs)
		base.Advance(host, theirs)
		merged, conflict := Merge(base, host, theirs)
		if conflict != c.conflict {
			t.Errorf("%+v: the conflict is %q", c, conflict)
		} else if got, want := Differences(merged, contentsOf(c.want)); conflict == "" && len(got.Refs) > 0 {
			t.Errorf("%+v: got %v, want %v", c, got, want)
		}
	}
}

func FuzzTable(f *testing.F) {
	seed, _ := Encode(contentsOf("heads/a=ab heads/b=c"), sha1Size)
	footer := len(seed) - headerSizeV1 - footerExtra
	f.Add(seed[headerSizeV1:footer])
	// The header and footer stay, since a mutation would not get past their checksum.
	f.Fuzz(func(t *testing.T, blocks []byte) {
		contents, err := Decode([]byte(string(seed[:headerSizeV1]) + string(blocks) + string(seed[footer:])))
		if err != nil {
			return
		}
		data, err := Encode(contents, sha1Size)
		again, decodeErr := Decode(data)
		if differing, _ := Differences(contents, again); err != nil || decodeErr != nil || len(differing.Refs) > 0 {
			t.Fatalf("written again, it has %v: %v, %v", differing, err, decodeErr)
		}
	})
}
