// Package check calls libsandbox, without cgo. On other systems every call fails.
package check

// Filter says what the value in a Query is. The numbers are libsandbox's.
type Filter int

// The filters whose value is a string.
const (
	NoFilter Filter = iota
	Path
	GlobalName
	LocalName
)

// Query is a question for sandbox_check.
type Query struct {
	Operation string
	Filter    Filter
	Value     string
}

// Allowed says whether the profile of a process allows q. It does nothing, and logs nothing.
func (q Query) Allowed(pid int) (bool, error) { return check(pid, q.Operation, q.Filter, q.Value) }

// Apply puts this process under a profile, for good.
func Apply(profile string) error { return apply(profile) }
