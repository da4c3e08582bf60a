package gitrepo

import (
	"slices"
	"testing"
)

func TestFilesInCommand(t *testing.T) {
	for command, want := range map[string]string{
		"./lint --fix":                              "/p/lint",
		"sh 'my tools/lint'":                        "/p/my tools/lint",
		`"$(git rev-parse --show-toplevel)"/a\ b`:   "/p/a b",
		`true&&"$HOME/bin/lint"|cat`:                "/h/bin/lint",
		"cd tools; node check.js":                   "/p/tools/check.js",
		`sh -c "exec ~/lint \"$@\""`:                "/h/lint",
		"!eslint --config=config/eslint.js 2>/null": "/p/config/eslint.js",
	} {
		if got := filesInCommand(command, "/h", "/p", func(string) bool { return true }); !slices.Contains(got, want) {
			t.Errorf("%s: %q lacks %s", command, got, want)
		}
	}
}

func TestLocalPath(t *testing.T) {
	for address, want := range map[string]string{
		"../r.git": "../r.git", "./a:b": "./a:b", "file:///srv/a%20b": "/srv/a b", "file://localhost/r": "/r", "host:r.git": "", "https://host/r": "",
	} {
		if got := localPath(address); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}
