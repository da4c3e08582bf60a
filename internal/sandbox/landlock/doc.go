// Package landlock builds a sandbox from Landlock and seccomp alone, for a Linux
// that gives no user namespaces. The keeper calls New once, and then Start for each command.
//
// A seccomp.Guard hands every call on a path to the supervisor in this package, and so too
// the calls on sockets and on other processes that Landlock does not restrict. The supervisor
// runs in the keeper. It copies a call's arguments and has a [view.View] make the call, so that
// another thread cannot swap the arguments after the check. Landlock lets the command itself do
// nothing to files but run programs, so a call that gets past the supervisor is refused.
//
// Where another program holds the one seccomp listener there is no supervisor. Commands
// then work in a copy of what they may change, and Landlock alone keeps them from the host's files.
package landlock
