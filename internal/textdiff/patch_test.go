package textdiff

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/testenv"
)

const (
	plain      = 0o100644
	executable = 0o100755
	symlink    = 0o120000
)

func side(path string, mode uint32, contents string) Side {
	return Side{path, mode, int64(len(contents)), func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(contents)), nil }}
}

func contentsOf(s Side) string {
	r, _ := s.Open()
	data, _ := io.ReadAll(r)
	return string(data)
}

func patchOf(t *testing.T, files ...File) string {
	t.Helper()
	var patch bytes.Buffer
	for _, f := range files {
		if err := WritePatch(&patch, f); err != nil {
			t.Fatal(err)
		}
	}
	return patch.String()
}

func create(t *testing.T, dir string, s Side) {
	t.Helper()
	var err error
	if path := filepath.Join(dir, s.Path); s.Mode == symlink {
		err = os.Symlink(contentsOf(s), path)
	} else if s.Path != "" {
		err = os.WriteFile(path, []byte(contentsOf(s)), os.FileMode(s.Mode&0o777))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// expect checks that a file went from one side to the other.
func expect(t *testing.T, dir string, from, to Side) {
	t.Helper()
	if _, err := os.Lstat(filepath.Join(dir, from.Path)); from.Path != "" && from.Path != to.Path && err == nil {
		t.Errorf("%q is still there", from.Path)
	}
	if to.Path == "" {
		return
	}
	path, mode := filepath.Join(dir, to.Path), uint32(symlink)
	got, err := os.Readlink(path)
	if err != nil {
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		data, _ := os.ReadFile(path)
		if got, mode = string(data), plain; info.Mode()&0o100 != 0 {
			mode = executable
		}
	}
	if got != contentsOf(to) || mode != to.Mode {
		t.Errorf("%q holds %.80q with mode %o, want %.80q with %o", to.Path, got, mode, contentsOf(to), to.Mode)
	}
}

func apply(dir, patch string, flags ...string) error {
	cmd := gitCommand(dir, append([]string{"apply"}, flags...)...)
	cmd.Stdin = strings.NewReader(patch)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func TestGitAppliesPatches(t *testing.T) {
	testenv.Need(t, "git")
	huge := strings.Repeat("0123456789abcde\n", MaxText/16+1)
	files := []File{
		{New: side("added", executable, "a\n")},
		{New: side("added empty", plain, "")},
		{Old: side("deleted", plain, "a")},
		{Old: side("deleted empty", plain, "")},
		{Old: side("emptied", plain, "a\n"), New: side("emptied", plain, "")},
		{Old: side("mode", plain, "a\n"), New: side("mode", executable, "a\n")},
		{Old: side("from here", plain, "a\n"), New: side("to there", plain, "a\n")},
		{Old: side("old\tname", plain, "a\nb\n"), New: side("new name", executable, "a\nc")},
		{Old: side("crlf", plain, "a\r\nb\r\n"), New: side("crlf", plain, "a\r\nc\r\n")},
		{Old: side("link", symlink, "a"), New: side("link", symlink, "b")},
		{Old: side("to link", plain, "a\n"), New: side("to link", symlink, "b")},
		{Old: side("to file", symlink, "a"), New: side("to file", plain, "b\n")},
		{New: side("line\nbreak \"q\" \\ \x1b[31m", plain, "a\n")},
		{New: side("café", plain, "--- a/x\n")},
		{New: side("new.bin", plain, "\x00\x01")},
		{Old: side("gone.bin", plain, "\x00\x02")},
		{Old: side("to text", plain, "\x00"), New: side("to text", plain, "a\n")},
		{Old: side("huge", plain, huge+"a"), New: side("huge", plain, huge+"b")},
		{Old: side("huge from", plain, huge), New: side("huge to", plain, huge)},
	}
	if runtime.GOOS == "linux" {
		files = append(files, File{New: side("caf\xe9", plain, "\xe9\n")})
	}
	r := rand.New(rand.NewPCG(6, 6))
	for i := range 200 {
		name, old := fmt.Sprint("random", i), randomLines(r, r.IntN(60), 6)
		ends := []string{"", "end", "\x00"}
		files = append(files, File{
			Old: side(name, plain, string(join(old))+ends[r.IntN(2)]),
			New: side(name, plain, string(join(mutate(r, old, "new")))+ends[r.IntN(3)]),
		})
	}
	dir := t.TempDir()
	for i := range files {
		files[i].Binary = true
		create(t, dir, files[i].Old)
	}
	if err := apply(dir, patchOf(t, files...)); err != nil {
		t.Fatal(err)
	}
	for _, f := range files {
		expect(t, dir, f.Old, f.New)
	}
}

func TestSummaryIsRefusedByGitNotSkipped(t *testing.T) {
	testenv.Need(t, "git")
	dir := t.TempDir()
	patch := patchOf(t, File{New: side("a.bin", plain, "\x00\x01")})
	if want := "diff --git a/a.bin b/a.bin\nnew file mode 100644\nBinary files /dev/null and b/a.bin (2 B) differ\n"; patch != want {
		t.Errorf("got %q, want %q", patch, want)
	}
	if err := apply(dir, patch); err == nil || !strings.Contains(err.Error(), "cannot apply binary patch") {
		t.Errorf("git apply: %v", err)
	}
}

func TestPatchText(t *testing.T) {
	old := side("f", plain, "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
	want := "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
	if got := patchOf(t, File{Old: old, New: side("f", plain, "1\n2\n3\n4\nfive\n6\n7\n8\n9\n")}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := patchOf(t, File{Old: old, New: old}); got != "" {
		t.Errorf("no change gave %q", got)
	}
	grown := old
	grown.Size--
	if err := WritePatch(io.Discard, File{New: grown}); err == nil || !strings.Contains(err.Error(), "changed while") {
		t.Errorf("a file that grew gave %v", err)
	}
}
