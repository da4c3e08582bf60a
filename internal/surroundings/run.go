package surroundings

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

const runDir = "/run"

// A Link is a symbolic link of the host. No directory in its Path is one.
type Link struct{ Path, Target string }

// Found is what lies in the host's /run on the way to a command's programs and settings.
type Found struct {
	Links []Link
	// Shared are to be shown read-only, as far as the policy lets them be read. No link is in their paths.
	Shared []policy.Target
}

// ThroughRun follows a command's program, its PATH, its other variables that name something in /run,
// and the links at the top of /etc. root is the project.
func ThroughRun(root string, environ, argv []string) Found {
	if runtime.GOOS != "linux" {
		return Found{}
	}
	f := finder{root: root, entries: map[string]entry{}}
	searched := slices.DeleteFunc(filepath.SplitList(envlist.Get(environ, "PATH")), isOnWindowsDrive)
	for _, dir := range searched {
		f.addProgramsIn(dir)
	}
	if len(argv) > 0 {
		f.addCommand(argv[0], searched)
	}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		for path := range strings.SplitSeq(value, ":") {
			// Any other path could be on a server that does not answer.
			if name != "OLDPWD" && tree.Within(strings.TrimPrefix(path, "/var"), runDir) {
				f.add(path, nil)
			}
		}
	}
	// NixOS and Guix name these in their programs and scripts.
	for _, name := range []string{"current-system", "booted-system", "opengl-driver"} {
		f.add(tree.Join(runDir, name), nil)
	}
	for _, path := range linksIn("/etc") {
		f.add(path, isPublic)
	}
	slices.SortFunc(f.Shared, func(a, b policy.Target) int { return tree.Compare(a.Path, b.Path) })
	return f.Found
}

// isOnWindowsDrive reports whether dir is one of the many that WSL adds to PATH. Each is slow to examine.
func isOnWindowsDrive(dir string) bool {
	rest, inMnt := strings.CutPrefix(dir, "/mnt/")
	return inMnt && strings.IndexByte(rest, '/') == 1
}

func linksIn(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed has nothing to follow
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink {
			paths = append(paths, tree.Join(dir, entry.Name()))
		}
	}
	return paths
}

func isProgram(stat tree.Stat) bool { return stat.Type == tree.File && stat.Mode&0o111 != 0 }
func isPublic(stat tree.Stat) bool  { return stat.Type == tree.File && stat.Mode&0o004 != 0 }

// volumeOf returns the tree of ordinary files that a path in /run belongs to, or "". That is a removable
// disk, or the programs of a container's host. The rest of /run/host has the user's home under another name.
func volumeOf(path string) string {
	switch names := strings.SplitN(path, "/", 6); {
	case tree.Within(path, "/run/media") && len(names) >= 5:
		return strings.Join(names[:5], "/")
	case tree.Within(path, "/run/host") && len(names) >= 4 && slices.Contains([]string{"usr", "opt", "nix"}, names[3]):
		return strings.Join(names[:4], "/")
	}
	return ""
}

type finder struct {
	Found
	root    string
	entries map[string]entry // most paths share their directories
}

// addProgramsIn adds a directory of PATH. If that is in /run itself, sockets and secrets may lie beside the programs.
func (f *finder) addProgramsIn(dir string) {
	w := f.add(dir, nil)
	if w.stat.Type != tree.Dir || !tree.Within(w.end, runDir) || volumeOf(w.end) != "" || w.byProject {
		return
	}
	entries, _ := os.ReadDir(w.end) // as the shell would, pass over it
	for _, entry := range entries {
		f.add(tree.Join(w.end, entry.Name()), isProgram)
	}
}

func (f *finder) addCommand(name string, searched []string) {
	if strings.Contains(name, "/") {
		f.add(name, isProgram)
		return
	}
	for _, dir := range searched {
		if isProgram(f.add(tree.Join(dir, name), isProgram).stat) {
			return
		}
	}
}

// add keeps the links in /run on the way to a file or a directory. If that is in /run, it shares
// its volume, or else the file itself if it is wanted.
func (f *finder) add(path string, wanted func(tree.Stat) bool) way {
	w := f.follow(path)
	if w.stat.Type != tree.File && w.stat.Type != tree.Dir {
		return w
	}
	for _, link := range w.links {
		if !slices.Contains(f.Links, link) {
			f.Links = append(f.Links, link)
		}
	}
	switch volume := volumeOf(w.end); {
	case w.byProject: // a repository must not choose what is shared
	case volume != "":
		f.share(volume)
	case wanted != nil && wanted(w.stat) && tree.Within(w.end, runDir):
		f.share(w.end)
	}
	return w
}

func (f *finder) share(path string) {
	if target := (policy.Target{Path: path, Dir: f.lookUp(path).stat.Type == tree.Dir}); !slices.Contains(f.Shared, target) {
		f.Shared = append(f.Shared, target)
	}
}

// A way is how the kernel would resolve a path. Its stat is zero if that leads nowhere.
type way struct {
	end       string
	stat      tree.Stat
	links     []Link // those in /run
	byProject bool   // a link of the project's is on it
}

func (f *finder) follow(path string) (w way) {
	const mostLinks = 40
	if !filepath.IsAbs(path) {
		return way{}
	}
	w.end = "/"
	for followed := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(w.end, name)
		e := f.lookUp(next)
		switch {
		case e.stat.Type == tree.Absent, next == "/proc", followed > mostLinks:
			return way{}
		case e.stat.Type != tree.Symlink:
			w.end, w.stat = next, e.stat
			continue
		case tree.Within(next, f.root):
			w.byProject = true
		case tree.Within(next, runDir):
			w.links = append(w.links, Link{next, e.target})
		}
		if filepath.IsAbs(e.target) {
			w.end = "/"
		}
		path, followed = e.target+"/"+path, followed+1
	}
	return w
}

type entry struct {
	stat   tree.Stat
	target string
}

// lookUp takes whatever cannot be examined for absent.
func (f *finder) lookUp(path string) entry {
	e, known := f.entries[path]
	if known {
		return e
	}
	var err error
	if e.stat, err = tree.StatAt(unix.AT_FDCWD, path); e.stat.Type == tree.Symlink {
		e.target, err = os.Readlink(path)
	}
	if err != nil {
		e = entry{}
	}
	f.entries[path] = e
	return e
}
