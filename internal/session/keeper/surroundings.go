package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/surroundings"
	"github.com/escrow/escrow/internal/tree"
)

// showLinks gives the sandbox the links in /run that a command needs. Each run brings its own, since fnm has one
// for each terminal. A link that the sandbox has changed stays so until the host's changes too.
func (k *keeper) showLinks(links []surroundings.Link) {
	rules := k.policy.Load()
	links = slices.DeleteFunc(links, func(link surroundings.Link) bool {
		if tree.Within(link.Path, sandbox.RunDir) || k.plan.ShowsInRun(link.Path) ||
			rules.Decide(policy.OpRead, policy.Target{Path: link.Path}).Verb == policy.VerbDeny {
			return true
		}
		before, _ := k.linkTargets.Swap(link.Path, link.Target)
		return before == link.Target
	})
	if len(links) == 0 {
		return
	}
	if err := k.sandbox.MakeLinks(links); err != nil {
		k.report(fmt.Errorf("a path that leads through /run did not work in the sandbox: %w", err))
	}
}

// MakeLinks makes those that are in the runtime directory, which a program such as fnm may replace.
// Landlock lets the others be followed where they are.
func (c *copied) MakeLinks(links []surroundings.Link) error {
	files, err := tree.Open(c.runtime())
	if err != nil {
		return err
	}
	defer files.Close()
	for _, link := range links {
		rest, inRuntimeDir := belowRuntimeDir(link.Path)
		if !inRuntimeDir {
			continue
		}
		if err := sandbox.MakeLink(files, rest, c.inside(policy.Resolve(link.Path))); err != nil {
			return err
		}
		c.runtimeLinks.Store(rest, nil)
	}
	return nil
}

// byOwnLink returns the sandbox's name for a path that leads through a link which MakeLinks has made.
func (c *copied) byOwnLink(path string) (string, bool) {
	rest, inRuntimeDir := belowRuntimeDir(path)
	for link := rest; inRuntimeDir && link != "/"; link = tree.Parent(link) {
		if _, made := c.runtimeLinks.Load(link); made {
			return c.runtime() + rest, true
		}
	}
	return "", false
}

func belowRuntimeDir(path string) (rest string, ok bool) {
	dir := filepath.Clean(os.Getenv("XDG_RUNTIME_DIR"))
	rest, ok = strings.CutPrefix(filepath.Clean(path), dir+"/")
	return "/" + rest, ok
}
