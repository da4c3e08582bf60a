package history

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A cache starts empty in a copy. But without a network a build needs the
// packages that the host has, and those never change, so stand-ins serve.
var packageStores = [...]struct{ lockFile, rule, below string }{
	{"go.sum", "scratch:~/go/pkg", "/mod"},
	{"go.sum", "scratch:$GOPATH/pkg", "/mod"},
	{"go.sum", "scratch:$GOMODCACHE", ""},
	{"Cargo.lock", "scratch:~/.cargo/registry", ""},
}

// lendPackages looks at a store if the project uses it, and either the copy lacks it or the project's needs have changed.
func (m *mirror) lendPackages() {
	p := m.Policy
	for _, store := range packageStores {
		i := slices.IndexFunc(p.Rules, func(r policy.Rule) bool { return r.Text == store.rule })
		if i < 0 {
			continue
		}
		dir := p.Rules[i].Prefix() + store.below
		for _, project := range []string{p.Root, p.Cwd} {
			lockFile := tree.Join(project, store.lockFile)
			if stat, _ := m.Host.Stat(lockFile); stat.Type != tree.File || !m.layout.Holds(dir) || !p.AllScratch(dir) {
				continue
			}
			if held, _ := m.Stage.Files().Names(dir); len(held) == 0 || slices.Contains(m.behind, lockFile) {
				_ = m.Host.Walk(dir, m.lend) // what cannot be listed is fetched again
			}
			break
		}
	}
}

func (m *mirror) lend(name []byte, stat tree.Stat) (enter bool) {
	path := string(name)
	_, base := tree.Split(path)
	switch {
	case stat.Type == tree.Dir && !isVersioned(base):
		return true
	case strings.HasSuffix(base, "lock") || base == "list" || base == "latest": // written in place
		return false
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.link(path)
	return false
}

// isVersioned reports whether a directory is one package, as in text@v0.3.0 and serde-1.0.2.
func isVersioned(name string) bool {
	for i := range len(name) - 3 {
		if name[i:i+2] == "@v" || name[i] == '-' && isDigit(name[i+1]) && strings.Count(name[i:], ".") >= 2 {
			return true
		}
	}
	return false
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
