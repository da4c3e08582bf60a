package learn

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/survey"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// maxSearched bounds the entries that one guard looks at.
const maxSearched = 500_000

var errTooLarge = errors.New("it is too large to check for credentials")

// guard says which paths may be granted. A deny would win over a grant, but on
// Linux a **/ pattern is not looked for below a read or stage grant, and a grant
// outlives the flags of its run. So it looks at what a directory really holds.
type guard struct {
	options policy.Options
	policy  *policy.Policy
	denies  map[string][]*policy.Policy // in force in a directory
	holds   map[Grant]error
	left    int
}

func newGuard(options policy.Options) (g *guard, err error) {
	options.Untrusted = true
	g = &guard{options: options, denies: map[string][]*policy.Policy{}, holds: map[Grant]error{}, left: maxSearched}
	if g.policy, err = policy.Load(options); err != nil {
		return nil, err
	}
	// The target of a link named .env is a credential too.
	findings, err := survey.Find(g.policy, filepath.Join(options.StateDir, "cache"))
	if err != nil {
		return nil, err
	}
	g.policy = findings.Policy
	plain, err := g.projectDenies(g.policy.Root)
	g.denies["/"] = []*policy.Policy{firmDenies(g.policy), plain}
	return g, err
}

// firmDenies is p without the denies that a grant is meant to lift, and with
// the credentials that it lifts.
func firmDenies(p *policy.Policy) *policy.Policy {
	firm := *p
	firm.Rules = slices.DeleteFunc(slices.Concat(p.Rules, p.Lifted), func(r policy.Rule) bool { return r.Soft })
	firm.Lifted = nil
	return firm.Reindexed()
}

// projectDenies is what a run with no flags would hide in a project.
func (g *guard) projectDenies(root string) (*policy.Policy, error) {
	options := g.options
	options.Cwd, options.Command, options.Direct, options.Flags = root, nil, false, policy.Flags{Root: root}
	p, err := policy.Load(options)
	if err != nil {
		return nil, err
	}
	return firmDenies(p), nil
}

// deniesIn adds the policy and ignore files of the other projects that dir is in.
func (g *guard) deniesIn(dir string) ([]*policy.Policy, error) {
	if known, ok := g.denies[dir]; ok {
		return known, nil
	}
	denies, err := g.deniesIn(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil && dir != g.policy.Root && !tree.Within(g.policy.Home, dir) {
		theirs, err := g.projectDenies(dir)
		if err != nil {
			return nil, fmt.Errorf("the policy of %s cannot be read: %w", dir, err)
		}
		denies = append(slices.Clip(denies), theirs)
	}
	g.denies[dir] = denies
	return denies, nil
}

// forbids returns the rule that keeps a path itself from being granted.
func (g *guard) forbids(grant Grant, isDir bool) error {
	denies, err := g.deniesIn(filepath.Dir(grant.Target))
	op := policy.OpRead
	if grant.Kind == Write {
		op = policy.OpWrite
	}
	for _, p := range denies {
		if v := p.Decide(op, policy.Target{Path: grant.Target, Dir: isDir}); v.Verb.Narrows() {
			return ruleError(v)
		}
	}
	return err
}

func ruleError(v policy.Verdict) error {
	if kind, ok := strings.CutPrefix(v.Lift(), "--allow-cred "); ok {
		return fmt.Errorf("a credential of the type %s", kind)
	}
	return fmt.Errorf("%s (%s)", v.Rule, v.Source)
}

// check says why a file grant must not be made, or returns nil.
func (g *guard) check(grant Grant) error {
	path := grant.Target
	info, err := os.Lstat(path)
	isDir := err == nil && info.IsDir()
	if err := g.forbids(grant, isDir); err != nil {
		return err
	}
	switch {
	case !filepath.IsAbs(path) || policy.Resolve(path) != path:
		return errors.New("a link is on the way to it")
	case text.Escape(path) != path || strings.TrimSpace(path) != path:
		return errors.New("a rule cannot spell its name")
	case tree.Within(path, "/dev") || tree.Within(path, "/proc") || err == nil && !isDir && !info.Mode().IsRegular():
		return errors.New("it is not an ordinary file")
	case grant.Kind == Write && g.options.Flags.DenyWrite:
		return errors.New("--deny-write is given")
	case !permitted(grant):
		return errors.New("you cannot do that outside the sandbox either")
	case g.tooBroad(path):
		return errors.New("the directory is too broad")
	case isDir:
		return g.search(grant)
	}
	return nil
}

// permitted reports whether the user could do it with no sandbox.
func permitted(grant Grant) bool {
	mode := map[Kind]uint32{Read: unix.R_OK, Write: unix.W_OK, Exec: unix.X_OK}[grant.Kind]
	for path := grant.Target; ; path = filepath.Dir(path) {
		if err := unix.Access(path, mode); grant.Kind != Write || !errors.Is(err, unix.ENOENT) {
			return err == nil
		}
	}
}

// tooBroad reports whether path is a place for many unrelated things, or for denied ones.
func (g *guard) tooBroad(path string) bool {
	home := g.policy.Home
	if filepath.Dir(path) == "/" || tree.Within(home, path) || path != g.policy.Root && tree.Within(g.policy.Root, path) ||
		filepath.Dir(path) == home && slices.Contains([]string{"Desktop", "Documents", "Downloads"}, filepath.Base(path)) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(g.policy.Rules, g.denies["/"][1].Rules), func(r policy.Rule) bool {
		return r.Verb == policy.VerbDeny && r.Prefix() != path && tree.Within(r.Prefix(), path)
	})
}

// search looks below a directory for anything that is denied.
func (g *guard) search(dir Grant) error {
	err, known := g.holds[dir]
	if known {
		return err
	}
	entries, err := os.ReadDir(dir.Target)
	if errors.Is(err, fs.ErrPermission) && unix.Access(dir.Target, unix.X_OK) != nil {
		err = nil // nor can the sandbox get in
	}
	if g.left -= len(entries); g.left < 0 {
		err = cmp.Or(err, errTooLarge)
	}
	for _, entry := range entries {
		if err != nil {
			break
		}
		inner := Grant{dir.Kind, filepath.Join(dir.Target, entry.Name())}
		if err = g.forbids(inner, entry.IsDir()); err != nil {
			err = fmt.Errorf("it holds %s: %w", inner.Target, err)
		} else if entry.IsDir() {
			err = g.search(inner)
		}
	}
	g.holds[dir] = err
	return err
}
