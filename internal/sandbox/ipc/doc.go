// Package ipc does for a sandbox without namespaces what an IPC namespace does: its
// processes share System V objects and POSIX message queues, and reach no others.
//
// The keeper makes each object in the host's namespace, open only to the user and
// under a random key or name. A [Namespace] maps the sandbox's own keys and names to
// those. A call that uses an object names it in a register, so once the id is known to
// be the sandbox's, the kernel runs the call, and it blocks and is interrupted as usual.
//
// An object outlives its processes. So its random key is written down before it is made,
// and [Sweep] removes what a killed keeper has left. An id would not do for that, since
// the kernel gives it out again, and in a restarted container begins at 0.
package ipc
