package policy

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestIgnoreListOrder(t *testing.T) {
	w := newWorld(t)
	w.write(".aiderignore", "*.log\nlogs\n")
	w.write(".escrowignore", "!keep*.log\n!.env\n")
	w.write("more", "keep2.log\nkeep3.log\n")
	w.Flags = Flags{IgnoreFiles: []string{"more"}, Deny: []string{"!keep3.log", "./top", "~/private", "/srv/*.db", "build/"}}
	w.expect(
		"read a.log denied", "read keep1.log allowed", "read keep2.log denied", "read keep3.log allowed", "read .env denied",
		"read top denied", "read sub/top allowed", "read ~/private/x denied", "read /srv/a.db denied", "read srv/a.db allowed",
		"read a/build/x denied", "read build allowed", "read logs/x denied", "read .git/logs/HEAD allowed", "read ~/a.log allowed",
	)
	w.Flags = Flags{NoAutoIgnore: true}
	w.expect("read a.log allowed")
}

func TestMalformedIgnoreLines(t *testing.T) {
	for _, line := range []string{"[abc", `a\`, "[[:nope:]]", "./secret", " ./secret", "a//b", "../x", "!", "/"} {
		w := newWorld(t)
		w.write(".aiignore", "fine\n"+line+"\n")
		w.refuses(".aiignore:2: bad pattern")
	}
}

func TestIgnoreAgreesWithGit(t *testing.T) {
	w := newWorld(t)
	w.git(".", "init", "-q")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(items ...string) string { return items[random.IntN(len(items))] }
	isDir := map[string]bool{}
	var paths []string
	var grow func(dir string, depth int)
	grow = func(dir string, depth int) {
		for _, name := range []string{"a", "b", "ab", "a.c", "B1", "é", "a b", "*", "[a]", "#a", "!a", "-", "a "} {
			path := filepath.Join(dir, name)
			paths, isDir[path] = append(paths, path), depth < 3 && len(name) < 3 && random.IntN(2+depth) == 0
			if isDir[path] {
				grow(path, depth+1)
			} else {
				w.write(path, "")
			}
		}
	}
	grow("", 0)

	denied := 0
	const rounds = 300
	for range rounds {
		var list strings.Builder
		for range 1 + random.IntN(5) {
			list.WriteString(pick("", "", "!") + pick("", "", "/"))
			for i := range 1 + random.IntN(3) {
				if i > 0 {
					list.WriteByte('/')
				}
				if random.IntN(5) == 0 {
					list.WriteString("**")
					continue
				}
				list.WriteString(pick("a", "a", "b", "*", "*", "?", "é", "[ab]", "[!a]", "[^a-b]", "[]a-]", "[[:upper:]]", `\*`, `\[a]`, `\#`, `\!`))
				list.WriteString(pick("", "", "", "*", "?", "b", ".c", `\ `, " b", "[[:digit:]]", "a"))
			}
			list.WriteString(pick("", "", "/") + pick("\n", "\n", "  \n", "\r\n", "\n# a\n"))
		}
		w.must(os.WriteFile(w.path(".git/info/exclude"), []byte(list.String()), 0o644))
		cmd := w.gitCommand(".", "check-ignore", "--stdin", "-z", "--no-index")
		cmd.Stdin = strings.NewReader(strings.Join(paths, "\x00"))
		out, err := cmd.Output()
		if err != nil && cmd.ProcessState.ExitCode() != 1 {
			t.Fatal(err)
		}
		ignored := setOf(strings.Split(string(out), "\x00"))
		w.Flags.IgnoreFiles = []string{".git/info/exclude"}
		p := w.load()
		for _, path := range paths {
			target := Target{w.path(path), isDir[path]}
			got := p.Decide(OpRead, target).Decision == Denied
			if got != ignored[path] {
				t.Fatalf("%q: denied is %v, and git says %v, for\n%s", path, got, ignored[path], &list)
			}
			if got && !ignored[filepath.Dir(path)] {
				denied++
				if !p.Interesting(filepath.Dir(target.Path), filepath.Base(path), target.Dir) {
					t.Fatalf("a walk would miss %q, for\n%s", path, &list)
				}
			}
		}
	}
	if denied < rounds {
		t.Errorf("only %d matches: the patterns test too little", denied)
	}
	t.Logf("%d lists, %d paths, %d matches", rounds, len(paths), denied)
}
