package policy

import "testing"

func TestLinesForBuildFilesAreNotEnforced(t *testing.T) {
	for line, path := range map[string]string{
		"node_modules": "a/node_modules/b", "/node_modules/": "node_modules/a", "**/node_modules/**": "node_modules/a/b",
		"**/**/node_modules/": "a/node_modules/b", "node_modules/**/*": "node_modules/a", "node_modules/.cache": "node_modules/.cache/a",
		"dist/*": "dist/a", "dist/**/*.*": "dist/a.js", "packages/*/dist": "packages/a/dist/b", "**/android/app/build/": "android/app/build/a",
		"[Bb]in/": "Bin/a", "/Build/": "Build/a", "*.lock": "yarn.lock", "**/package-lock.json": "package-lock.json", "*.py[cod]": "a.pyc",
		".git/": ".git/HEAD", "/.git/**": ".git/HEAD", ".yarn/cache": ".yarn/cache/a", "dist/ # output": "dist/a", "{out,dist}/": "out/a",
		"  target": "target/a", "*.egg-info/": "a.egg-info/b",
	} {
		w := newWorld(t)
		w.write(".cursorignore", "# first\n"+line+"\n")
		w.expect("write " + path + " staged")
		p, err := Decode(w.load().Encode())
		w.must(err)
		if got, ok := p.UnenforcedDeny(w.target(path)); !ok || got.Rule != line || got.Source != w.path(".cursorignore:2") || len(p.UnenforcedLines()) != 1 {
			t.Errorf("%s: the note for %s is %+v, of the lines %+v", line, path, got, p.UnenforcedLines())
		}
		w.Flags.IgnoreFiles = []string{".cursorignore"}
		w.expect("read " + path + " denied")
	}
}

func TestOtherLinesAreEnforcedBesideBuildFiles(t *testing.T) {
	for line, path := range map[string]string{
		"dist/secrets.json": "dist/secrets.json", "dist/*.map": "dist/a.map", "vendor/acme/dist": "vendor/acme/dist/a", ".git/config": ".git/config",
		"*.json": "dist/package-lock.json", "*": "dist/a", "**/*": "a", "*.*": "a.b", "secrets.lock": "secrets.lock", "build*": "build-keys",
		"distribution": "distribution/a", "{dist,private}/": "private/a", "env/": "env/prod", "private/**": "private/dist/a", "[a-z]in": "pin",
	} {
		w := newWorld(t)
		w.write(".cursorignore", "dist/\n"+line+"\nvendor\n.git\n")
		w.expect("read " + path + " denied")
		if got, ok := w.load().UnenforcedDeny(w.target(path)); ok {
			t.Errorf("%s: %s is denied, yet has the note %+v", line, path, got)
		}
	}
}

func TestOwnListsStayLiteral(t *testing.T) {
	w := newWorld(t)
	w.write(".escrowignore", "dist/\n")
	w.Flags.Deny = []string{"node_modules"}
	w.write(".cursorignore", "node_modules/\nout\ndist\n")
	w.expect("read dist/a denied", "read node_modules/a denied", "read out/a allowed")
	if lines := w.load().UnenforcedLines(); len(lines) != 1 || lines[0].Text != "out" {
		t.Errorf("named as not enforced: %+v, want only out", lines)
	}
}

func TestTheProjectsOwnPathIsNoPartOfALine(t *testing.T) {
	w := newWorld(t)
	w.root = w.path("~/build/dist")
	w.Cwd = w.root
	w.write(".git/HEAD", "")
	w.write("../.git/HEAD", "")
	w.write("../.aiignore", "out\n")
	w.write(".cursorignore", "/*\n!/out\n!/node_modules\nnode_modules\n")
	w.expect("read a denied", "read node_modules/a allowed", "read out/a allowed")
}

func TestACancelledLineHasNoNote(t *testing.T) {
	w := newWorld(t)
	w.write(".cursorignore", "*.lock\n!yarn.lock\n")
	p := w.load()
	for name, want := range map[string]bool{"uv.lock": true, "yarn.lock": false, "main.go": false} {
		if _, got := p.UnenforcedDeny(w.target(name)); got != want {
			t.Errorf("%s: a note is %v, want %v", name, got, want)
		}
	}
}
