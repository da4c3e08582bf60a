package e2e

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestOnlyTheUsersOwnFilesFollowTheUmask(t *testing.T) {
	t.Parallel()
	m := harness.New(t)
	m.Write("edited", "old\n")
	m.Sh(`umask 0277
		escrow run -- sh -c 'umask; echo new >>edited; echo 1 >made; head -c 2000000 /dev/urandom >large'
		escrow discard large; escrow commit made; escrow init >/dev/null; escrow learn --list
		umask 0777; escrow run -- true; escrow undo; escrow commit made`).Want(0).WantStdout("0277\n")
	m.Sh("stat -c %a made escrow.toml 2>/dev/null || stat -f %Lp made escrow.toml").WantStdout("400\n400\n")

	err := filepath.WalkDir(m.Path("~/.local"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// The stage has the command's files, and the kernel makes an overlay's work directory.
		if name := entry.Name(); name == "upper" || name == "copy" || name == "work" || name == "trash" {
			return fs.SkipDir
		}
		info, err := entry.Info()
		want := map[fs.FileMode]fs.FileMode{0: 0o600, fs.ModeDir: 0o700, fs.ModeSocket: 0o700}[entry.Type()]
		if err == nil && info.Mode()&want != want {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	m.Inside("echo later >later").Want(0)
	m.Escrow("commit").Want(0)
	m.Sh("cat edited later").WantStdout("old\nnew\nlater\n")
}
