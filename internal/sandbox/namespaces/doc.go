// Package namespaces builds a sandbox from Linux namespaces, Landlock and seccomp.
//
// It runs in the sandbox's PID 1, which holds every capability of a new user
// namespace but stays in the host's mount and network namespaces. Only locked
// threads enter the sandbox's own, so the rest of the process sees the host.
//
// The launcher starts that process with the attributes from Launch. The process
// calls New to create the mount and network namespaces, AddMaskLayer, Build to mount
// the plan and the stage's overlays, and then Start for each command. While commands
// run, Cover, Reveal, Detach and Refresh keep the mounts in step with the host.
package namespaces
