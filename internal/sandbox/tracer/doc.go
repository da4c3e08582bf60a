// Package tracer delivers a sandbox's trapped calls by ptrace, where another
// program holds the one seccomp listener, as in WSL2.
//
// A [Tracer] traces every thread of a command. A trapped call stops its thread
// until a seccomp.Receiver has answered. Any other stop is ended at once, so
// signals and job control work as they do untraced.
//
// A thread can have one tracer, and with none its trapped calls fail. So no
// thread is ever handed to a debugger in the sandbox. The Tracer answers the
// debugger's ptrace and wait calls itself, and passes on the stops that the
// kernel would have reported to it. The kernel still decides who may attach.
package tracer
