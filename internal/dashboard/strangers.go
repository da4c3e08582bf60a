package dashboard

import (
	"slices"
	"sync"
)

const mostStrangers = 64

// strangers are the connections that have not shown the token. Anyone on this
// machine can open them, and must not use up the memory or the descriptors
// that a commit needs. The oldest gives way, so that idle ones lock nobody out.
type strangers struct {
	mu   sync.Mutex
	open []*connection
}

func (s *strangers) add(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) == mostStrangers {
		s.open[0].Close()
		s.open = slices.Delete(s.open, 0, 1)
	}
	s.open = append(s.open, c)
}

func (s *strangers) remove(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = slices.DeleteFunc(s.open, func(other *connection) bool { return other == c })
}
