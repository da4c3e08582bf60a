package keeper

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
)

// CopyVariable holds what to put before a host path to have it in the copy.
const CopyVariable = "ESCROW_COPY"

// relocate points a command into the copy: its directory, its program, and the paths in its environment.
func (c *copied) relocate(command *sandbox.Command) {
	command.Dir = c.inside(command.Dir)
	command.Argv = slices.Clone(command.Argv)
	command.Argv[0] = c.inside(command.Argv[0])
	temporary := "/tmp"
	var env []string
	for _, variable := range command.Env {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "TMPDIR":
			temporary = cmp.Or(value, temporary)
		case CopyVariable:
		case "PWD":
			env = append(env, "PWD="+command.Dir)
		case "XDG_RUNTIME_DIR":
			env = append(env, name+"="+c.runtime())
		default:
			env = append(env, name+"="+mapList(value, c.inside))
		}
	}
	command.Env = c.proxy.Environ(append(env, CopyVariable+"="+string(c.prefix), "TMPDIR="+c.shortened(c.inside(temporary))))
}

// shortened returns the short name of a temporary directory that is in the copy.
func (c *copied) shortened(dir string) string {
	if _, inCopy := c.prefix.Real(dir); !inCopy {
		return dir
	}
	return c.shortName(dir)
}

// shortName returns a short name for a directory whose own leaves no room for a
// socket's. It is a link in the host's /tmp, for as long as the sandbox exists.
func (c *copied) shortName(dir string) string {
	const longest = 64 // of a socket address's 104 or 108 bytes
	if len(dir) <= longest {
		return dir
	}
	sum := sha256.Sum256([]byte(dir))
	link := fmt.Sprintf("/tmp/escrow-%x", sum[:6])
	_ = os.Symlink(dir, link) // it may be there from another run, or be another user's
	stat, _ := tree.StatAt(unix.AT_FDCWD, link)
	if target, _ := os.Readlink(link); target != dir || int(stat.UID) != os.Geteuid() {
		return dir
	}
	c.links.Store(link, nil)
	return link
}

func (c *copied) removeLinks() {
	for link := range c.links.Range {
		_ = os.Remove(fmt.Sprint(link))
	}
}

func mapList(list string, change func(string) string) string {
	if !strings.Contains(list, "/") {
		return list
	}
	items := strings.Split(list, ":")
	for i := range items {
		items[i] = change(items[i])
	}
	return strings.Join(items, ":")
}

// inside returns where the sandbox is to look for a host path: in the copy, if
// that is where its writes go and the copy does not lack what the host has.
func (c *copied) inside(path string) string {
	if !filepath.IsAbs(path) || strings.HasPrefix(path, "//") { // the rest of a URL
		return path
	}
	if own, ok := c.byOwnLink(path); ok {
		return own
	}
	// A program may go by the name of a link to it, as a virtual environment's Python does.
	real := filepath.Join(policy.Resolve(filepath.Dir(filepath.Clean(path))), filepath.Base(path))
	onHost, err := os.Stat(path)
	if err == nil && onHost.IsDir() {
		real = policy.Resolve(real)
	}
	if c.plan.Above(real).Kind != plan.Stage || tree.Within(real, tree.Parent(c.own)) {
		return path
	}
	staged := c.prefix.Inside(real)
	// Behind a stand-in is the host's own, and that is better called by its name.
	_, lacking := os.Lstat(staged)
	if err == nil && !c.closed(real) && (lacking != nil || !tree.Within(policy.Resolve(staged), string(c.prefix))) {
		return path
	}
	return staged
}

// closed reports whether the sandbox cannot read the host's path, as with the project.
func (c *copied) closed(path string) bool {
	return slices.ContainsFunc(c.plan.Holes, func(hole plan.Hole) bool { return hole.Dir && tree.Within(path, hole.Path) })
}

// Outside returns the host's name for a path, for a program that may be running in a copy.
func Outside(path string) string {
	own := filepath.Dir(os.Getenv(policy.FileVariable))
	if filepath.Base(own) == state.InsideDir {
		path, _ = stage.PrefixIn(filepath.Dir(own)).Real(path)
	}
	return path
}
