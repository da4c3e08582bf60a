// Package landlock builds a sandbox from Landlock and seccomp alone, for a Linux
// that gives no user namespaces. Commands work in a copy of what they may change.
// The keeper calls New once, and then Start for each command.
//
// Landlock restricts access to files, but not to their metadata, nor to every
// socket and process. A seccomp.Guard refuses those calls or hands them to the
// supervisor in this package. The supervisor runs in the keeper, copies a call's
// arguments, checks the copy, and makes the call on the command's behalf, so
// that another thread cannot swap the arguments after the check.
package landlock
