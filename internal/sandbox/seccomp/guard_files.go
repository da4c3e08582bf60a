package seccomp

// The operations on files.
const (
	Chmod = fileOperations + iota
	Chown
	SetTimes
	SetXattr
	RemoveXattr
	Truncate
	// These may name a file in /dev/shm. If not, the call continues.
	Open
	Link
	Unlink
)

var fileRules = [...]guardRule{
	{name: "openat", numbers: numbers{257, 295, 56, 322}, argTest: testOpen2, operation: Open, layout: byAt, refusal: eacces},
	{name: "open", numbers: numbers{2, 5, absent, 5}, argTest: testOpen1, operation: Open, refusal: eacces},
	{name: "unlinkat", numbers: numbers{263, 301, 35, 328}, need: needSupervisor, argTest: testCwd, operation: Unlink, layout: byAt},
	{name: "unlink", numbers: numbers{87, 10, absent, 10}, need: needSupervisor, operation: Unlink},
	{name: "linkat", numbers: numbers{265, 303, 37, 330}, need: needSupervisor, argTest: testCwd, operation: Link, layout: byAt},
	{name: "link", numbers: numbers{86, 9, absent, 9}, need: needSupervisor, operation: Link},
	{name: "openat2", numbers: everywhere(437), need: needTruncation, refusal: enosys},
	{name: "truncate", numbers: numbers{76, 92, 45, 92}, need: needTruncation, operation: Truncate, refusal: eacces},
	{name: "truncate64", numbers: numbers{absent, 193, absent, 193}, need: needTruncation, refusal: eacces},

	// Landlock has no say in a file's mode, owner, times or attributes.
	{name: "chmod", numbers: numbers{90, 15, absent, 15}, need: needSupervisor, operation: Chmod},
	{name: "fchmod", numbers: numbers{91, 94, 52, 94}, need: needSupervisor, operation: Chmod, layout: byFD},
	{name: "fchmodat", numbers: numbers{268, 306, 53, 333}, need: needSupervisor, operation: Chmod, layout: byAt},
	{name: "fchmodat2", numbers: everywhere(452), need: needSupervisor, operation: Chmod, layout: byAtFlags3},
	{name: "chown", numbers: numbers{92, 182, absent, 182}, need: needSupervisor, operation: Chown},
	{name: "lchown", numbers: numbers{94, 16, absent, 16}, need: needSupervisor, operation: Chown, layout: byPathNoFollow},
	{name: "fchown", numbers: numbers{93, 95, 55, 95}, need: needSupervisor, operation: Chown, layout: byFD},
	{name: "chown32", numbers: numbers{absent, 212, absent, 212}, need: needSupervisor, operation: Chown},
	{name: "lchown32", numbers: numbers{absent, 198, absent, 198}, need: needSupervisor, operation: Chown, layout: byPathNoFollow},
	{name: "fchown32", numbers: numbers{absent, 207, absent, 207}, need: needSupervisor, operation: Chown, layout: byFD},
	{name: "fchownat", numbers: numbers{260, 298, 54, 325}, need: needSupervisor, operation: Chown, layout: byAtFlags4},
	{name: "utime", numbers: numbers{132, 30, absent, absent}, need: needSupervisor, operation: SetTimes, unit: seconds},
	{name: "utimes", numbers: numbers{235, 271, absent, 269}, need: needSupervisor, operation: SetTimes, unit: microseconds},
	{name: "futimesat", numbers: numbers{261, 299, absent, 326}, need: needSupervisor, operation: SetTimes, layout: byAt, unit: microseconds},
	{name: "utimensat", numbers: numbers{280, 320, 88, 348}, need: needSupervisor, operation: SetTimes, layout: byAtFlags3},
	{name: "utimensat_time64", numbers: numbers{absent, 412, absent, 412}, need: needSupervisor, operation: SetTimes, layout: byAtFlags3, unit: nanoseconds64},
	{name: "setxattr", numbers: numbers{188, 226, 5, 226}, operation: SetXattr, refusal: eopnotsupp},
	{name: "lsetxattr", numbers: numbers{189, 227, 6, 227}, operation: SetXattr, layout: byPathNoFollow, refusal: eopnotsupp},
	{name: "fsetxattr", numbers: numbers{190, 228, 7, 228}, operation: SetXattr, layout: byFD, refusal: eopnotsupp},
	{name: "removexattr", numbers: numbers{197, 235, 14, 235}, operation: RemoveXattr, refusal: eopnotsupp},
	{name: "lremovexattr", numbers: numbers{198, 236, 15, 236}, operation: RemoveXattr, layout: byPathNoFollow, refusal: eopnotsupp},
	{name: "fremovexattr", numbers: numbers{199, 237, 16, 237}, operation: RemoveXattr, layout: byFD, refusal: eopnotsupp},
	{name: "setxattrat", numbers: everywhere(463), refusal: enosys},
	{name: "removexattrat", numbers: everywhere(466), refusal: enosys},
	{name: "file_setattr", numbers: everywhere(469), refusal: enosys},
}
