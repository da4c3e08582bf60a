// Package surroundings finds what a command needs of the host's /run, which no sandbox shows,
// since the host's daemons listen there and the user's login keeps secrets there.
//
// [ThroughRun] follows the paths that a command is likely to use. The links that it passes in /run
// are made again inside, and the programs and public files that it ends at are shared read-only.
//
// [Accounts] does without the socket of a directory service: it asks once, outside, and adds
// the answers to /etc/passwd and /etc/group.
package surroundings
