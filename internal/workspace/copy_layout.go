package workspace

import (
	"slices"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Layout says what a Copy is for.
type Layout struct {
	Staged []string // directories whose writes are held back
	Passed []string // paths that the sandbox writes on the host
	// Granted are paths with a grant of their own, which may lie in a directory that has none.
	Granted []string
	// StandIns are the files that have one, which a host link would lead past.
	StandIns []string
	// Afresh says that another policy chose the host links, so that the first Mirror chooses again.
	Afresh bool
	// Progress, unless nil, hears how many files were copied. An error stops the copying.
	Progress func(done, total int) error
}

// stages reports whether the sandbox's writes to path are meant to go to the copy.
func (l *Layout) stages(path string) bool { return deepest(l.Staged, path) > deepest(l.Passed, path) }

// deepest is the length of the longest of dirs that path is within, or 0.
func deepest(dirs []string, path string) (length int) {
	for _, dir := range dirs {
		if tree.Within(path, dir) {
			length = max(length, len(dir))
		}
	}
	return length
}

// copyLayout is a Layout, and what follows from it and the policy.
type copyLayout struct {
	*Layout
	whole    []string        // directories that are copied whatever their size
	named    map[string]bool // by a write rule
	required map[string]bool // copied and never linked, because something at or below them must be writable
	unused   map[string]bool // not worth copying, however small
}

func newCopyLayout(c *Copy, layout *Layout) *copyLayout {
	l := &copyLayout{Layout: layout, named: map[string]bool{}, required: map[string]bool{"/": true}, unused: map[string]bool{}}
	rules := c.Policy
	for _, dir := range l.Staged {
		l.require(dir)
	}
	for _, path := range l.Granted {
		if l.stages(path) {
			l.require(tree.Parent(path))
		}
	}
	for _, path := range slices.Concat(l.StandIns, c.Judge.Conversations.PromptLogs()) {
		if l.stages(path) {
			l.require(path)
		}
	}
	if l.stages(rules.Root) && !tree.Within(rules.Home, rules.Root) {
		l.requireWhole(rules.Root)
	}
	for _, rule := range rules.Rules {
		if !rule.Verb.Writes() || rule.Floating() || !l.stages(rule.Prefix()) {
			continue
		}
		l.named[rule.Prefix()] = true
		l.require(rule.Prefix())
		if rule.Verb == policy.VerbReadWrite || rule.Verb == policy.VerbModify {
			l.requireWhole(rule.Prefix())
		}
	}
	for path, track := range c.Ledger.Tracks {
		if track.Pending() {
			l.require(tree.Parent(path))
		}
	}
	l.addConversations(c)
	return l
}

// require makes path required, and the directories above it.
func (l *copyLayout) require(path string) {
	for ; !l.required[path]; path = tree.Parent(path) {
		l.required[path] = true
	}
}

func (l *copyLayout) requireWhole(dir string) {
	l.whole = append(l.whole, dir)
	l.require(dir)
}

func (l *copyLayout) isInWhole(path string) bool { return deepest(l.whole, path) > 0 }

// addConversations copies only the conversations that an agent has had in this copy. It writes to no others.
func (l *copyLayout) addConversations(c *Copy) {
	for _, dir := range c.Judge.Conversations.Dirs() {
		if l.stages(dir) {
			l.requireWhole(dir) // the agent adds to the folder of the day, and the other projects' files are withheld
		}
	}
	for _, root := range agent.ConversationRoots(c.Policy) {
		if !l.stages(root) {
			continue
		}
		names, _ := c.Host.Names(root) // the agent may never have run
		for _, name := range names {
			if agent.IsNamedAfter(name, string(c.Files.Prefix())) {
				l.requireWhole(tree.Join(root, name))
			} else {
				l.unused[tree.Join(root, name)] = true
			}
		}
	}
}
