// Package namespaces builds a sandbox from Linux namespaces, Landlock and seccomp.
//
// It runs in the sandbox's PID 1, which holds every capability of a new user
// namespace but stays in the host's mount and network namespaces. Only locked
// threads enter the sandbox's own, so the rest of the process sees the host.
package namespaces
