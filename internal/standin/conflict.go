package standin

import (
	"slices"
	"strings"
)

// fault is why a change cannot be applied.
type fault int

const (
	noFault fault = iota

	// Force settles these for the sandbox.
	bothChanged
	mayBeRotated
	mayBeStale

	// Force settles this for the host.
	unknownPlaceholder

	// Force does not settle these.
	exposed
	unwritable
	stagedUnparsed
	realUnparsed
)

func (f fault) String() string {
	return [...]string{
		bothChanged:        "the host and the sandbox made different changes",
		mayBeRotated:       "the sandbox replaced or removed a secret that the host may have changed since",
		mayBeStale:         "the sandbox may have edited an older version of the file",
		unknownPlaceholder: "a placeholder is damaged, or stands for no known secret",
		exposed:            "the sandbox moved a secret to where it would no longer be hidden",
		unwritable:         "the change cannot be written without altering the meaning of the file",
		stagedUnparsed:     "the sandbox's version of the file cannot be parsed",
		realUnparsed:       "the host's file cannot be parsed, so this change cannot be made to it",
	}[f]
}

// conflicts collects the faults of one change.
type conflicts struct {
	keys   []string
	faults []fault
}

// add records a fault at a key, or of the whole file if n is nil.
func (c *conflicts) add(n *node, f fault) {
	var names []string
	for ; n != nil; n = n.parent {
		if n.name() != "" {
			names = slices.Insert(names, 0, n.name())
		}
	}
	if len(names) > 0 {
		c.keys = append(c.keys, strings.Join(names, "."))
	}
	if !slices.Contains(c.faults, f) {
		c.faults = append(c.faults, f)
	}
}

func (c *conflicts) err() error {
	if len(c.faults) == 0 {
		return nil
	}
	var reasons []string
	for _, f := range c.faults {
		reasons = append(reasons, f.String())
	}
	slices.Sort(c.keys)
	return &ConflictError{Keys: slices.Compact(c.keys), Reason: strings.Join(reasons, "; ")}
}

func fileConflict(f fault) error { return &ConflictError{Reason: f.String()} }
