// Package landlock builds a sandbox from Landlock and seccomp alone, for a Linux
// that gives no user namespaces. Commands work in a copy of what they may change.
//
// Landlock holds files. What it leaves open, a seccomp guard refuses or hands to
// the supervisor here, which runs in the keeper and acts on the caller's behalf.
package landlock
