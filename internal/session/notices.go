package session

import "sync"

// notices passes on what the user should know, but never under a lock. The
// listener may print to a pipe that nobody reads, and everyone else who needs
// the lock would wait for that reader too.
type notices struct {
	listener func(string)

	mutex     sync.Mutex
	postponed int // how many callers hold a lock, or are about to
	waiting   []string
}

func (n *notices) notify(message string) {
	n.mutex.Lock()
	postponed := n.postponed > 0
	if postponed {
		n.waiting = append(n.waiting, message)
	}
	n.mutex.Unlock()
	if !postponed {
		n.listener(message)
	}
}

// postpone keeps notices back until deliver is called, by when the caller holds no lock.
func (n *notices) postpone() (deliver func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.postponed++
	return func() {
		n.mutex.Lock()
		waiting := n.waiting
		n.postponed, n.waiting = n.postponed-1, nil
		n.mutex.Unlock()
		for _, message := range waiting {
			n.listener(message)
		}
	}
}

// lock takes the session's lock. Notices are delivered once it is released.
func (s *Session) lock() (unlock func(), err error) {
	deliver := s.postpone()
	release, err := s.Lock(s.notify)
	if err != nil {
		deliver()
		return nil, err
	}
	return func() {
		release()
		deliver()
	}, nil
}
