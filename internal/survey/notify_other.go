//go:build !linux

package survey

import "errors"

// notifier cannot be made on this system, so a Watcher polls.
type notifier struct{}

func newNotifier() (*notifier, error) { return nil, errors.ErrUnsupported }

func (*notifier) close() error            { return nil }
func (*notifier) err() error              { return nil }
func (*notifier) watches(string) bool     { return false }
func (*notifier) add(string, watchReason) {}
func (*notifier) forget(string)           {}
func (*notifier) wait() bool              { return false }
func (*notifier) read(func(event)) bool   { return true }
