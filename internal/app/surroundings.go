package app

import (
	"context"
	"sync"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/surroundings"
)

// findThroughRun starts to look for what the command needs of the host's /run, and returns what waits for the answer.
func (l *launcher) findThroughRun() func() surroundings.Found {
	root, environ := l.root, l.app.Environ
	found := sync.OnceValue(func() surroundings.Found { return surroundings.ThroughRun(root, environ, l.argv) })
	go found()
	return found
}

// findAccounts does the same for the files that name the user and their groups.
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
