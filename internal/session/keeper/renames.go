package keeper

import (
	"sync"

	"github.com/escrow/escrow/internal/tree"
)

// renameLog holds the targets of recent renames: those since the last recording
// but one, because a rename is trapped before it happens.
type renameLog struct {
	mutex         sync.Mutex
	recent, older map[string]bool
}

func (l *renameLog) add(path string) {
	const most = 200_000
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.recent == nil {
		l.recent = map[string]bool{}
	}
	if len(l.recent) < most {
		l.recent[path] = true
	}
}

func (l *renameLog) covers(path string) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for ; path != "/"; path = tree.Parent(path) {
		if l.recent[path] || l.older[path] {
			return true
		}
	}
	return false
}

func (l *renameLog) age() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.older, l.recent = l.recent, nil
}
