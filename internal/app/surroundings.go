package app

import (
	"context"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/surroundings"
)

// findThroughRun starts to look for what the command needs of the host's /run, and returns what waits for the answer.
func (l *launcher) findThroughRun() func() surroundings.Found {
	root, environ := l.root, l.app.Environ
	found := sync.OnceValue(func() surroundings.Found { return surroundings.ThroughRun(root, environ, l.argv) })
	go found()
	return found
}

// sharedFromRun returns what the sandbox is to be shown of /run. A variable that the policy withholds, such as a
// GNUPGHOME on a removable disk, has no say in that. The first search cannot wait for the policy, and seldom finds a volume.
func (r *Run) sharedFromRun(p *policy.Policy) []policy.Target {
	shared, l := r.throughRun().Shared, r.launcher
	if !slices.ContainsFunc(shared, func(target policy.Target) bool { return target.Dir }) {
		return shared
	}
	kept, _ := p.Environ(l.app.Environ)
	return surroundings.ThroughRun(l.root, kept, l.argv).Shared
}

// findAccounts does as findThroughRun does for the files that name the user and their groups.
func (l *launcher) findAccounts(ctx context.Context) func() map[string][]byte {
	var files map[string][]byte
	done := make(chan error, 1)
	go func() {
		var err error
		files, err = surroundings.Accounts(ctx, outside.Tools{Root: l.root, Environ: l.app.Environ})
		done <- err
	}()
	return func() map[string][]byte {
		if err := <-done; err != nil {
			l.app.notifyf("%v", err)
		}
		return files
	}
}
