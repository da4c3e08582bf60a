// Package mark labels a sandbox's processes, so that a server on the host can
// tell them from the user's own in any isolation.
//
// The mark is a hard RLIMIT_LOCKS of zero. Linux has not enforced that limit
// since 2.4, yet every child inherits it, only a privileged process can raise
// it, and anyone can read it. Namespaces and seccomp would not do as a sign:
// browsers have those too.
package mark
