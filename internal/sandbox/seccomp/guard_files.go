package seccomp

// The operations on files. A supervisor is handed every call that takes a path.
const (
	Open = fileOperations + iota
	Stat
	Statx
	Statfs
	Access
	Readlink
	List
	Getcwd
	Chdir
	Exec
	GetXattr
	ListXattr
	NewWatcher
	AddWatch
	RemoveWatch
	Mkdir
	Mknod
	Symlink
	Link
	Remove
	Rename
	Truncate
	Chmod
	Chown
	SetTimes
	SetXattr
	RemoveXattr
)

var fileRules = [...]guardRule{
	{name: "newfstatat", numbers: numbers{262, absent, 79, absent}, need: needSupervisor, operation: Stat, layout: byAtFlags3},
	{name: "openat", numbers: numbers{257, 295, 56, 322}, need: needSupervisor, argTest: testPassedOpen, operation: Open, layout: byAt},
	{name: "statx", numbers: numbers{332, 383, 291, 397}, need: needSupervisor, operation: Statx, layout: byAtFlags2},
	{name: "fstat", numbers: numbers{5, 108, 80, 108}, need: needSupervisor, operation: Stat, layout: byFD},
	{name: "getdents64", numbers: numbers{217, 220, 61, 217}, need: needSupervisor, operation: List},
	{name: "stat", numbers: numbers{4, 106, absent, 106}, need: needSupervisor, operation: Stat},
	{name: "lstat", numbers: numbers{6, 107, absent, 107}, need: needSupervisor, operation: Stat, layout: byPathNoFollow},
	{name: "access", numbers: numbers{21, 33, absent, 33}, need: needSupervisor, operation: Access},
	{name: "faccessat", numbers: numbers{269, 307, 48, 334}, need: needSupervisor, operation: Access, layout: byAt},
	{name: "faccessat2", numbers: everywhere(439), need: needSupervisor, operation: Access, layout: byAtFlags3},
	{name: "readlink", numbers: numbers{89, 85, absent, 85}, need: needSupervisor, operation: Readlink},
	{name: "readlinkat", numbers: numbers{267, 305, 78, 332}, need: needSupervisor, operation: Readlink, layout: byAt},
	{name: "open", numbers: numbers{2, 5, absent, 5}, need: needSupervisor, operation: Open},
	{name: "creat", numbers: numbers{85, 8, absent, 8}, need: needSupervisor, operation: Open},
	{name: "openat2", numbers: everywhere(437), need: needSupervisor, operation: Open, layout: byAt},
	{name: "stat64", numbers: numbers{absent, 195, absent, 195}, need: needSupervisor, operation: Stat},
	{name: "lstat64", numbers: numbers{absent, 196, absent, 196}, need: needSupervisor, operation: Stat, layout: byPathNoFollow},
	{name: "fstat64", numbers: numbers{absent, 197, absent, 197}, need: needSupervisor, operation: Stat, layout: byFD},
	{name: "fstatat64", numbers: numbers{absent, 300, absent, 327}, need: needSupervisor, operation: Stat, layout: byAtFlags3},
	{name: "statfs", numbers: numbers{137, 99, 43, 99}, need: needSupervisor, operation: Statfs},
	{name: "statfs64", numbers: numbers{absent, 268, absent, 266}, need: needSupervisor, operation: Statfs},
	{name: "getdents", numbers: numbers{78, 141, absent, 141}, need: needSupervisor, operation: List},
	{name: "getcwd", numbers: numbers{79, 183, 17, 183}, need: needSupervisor, operation: Getcwd},
	{name: "chdir", numbers: numbers{80, 12, 49, 12}, need: needSupervisor, argTest: testPass, operation: Chdir},
	{name: "fchdir", numbers: numbers{81, 133, 50, 133}, need: needSupervisor, operation: Chdir, layout: byFD},
	{name: "execve", numbers: numbers{59, 11, 221, 11}, need: needSupervisor, argTest: testPass, operation: Exec},
	{name: "execveat", numbers: numbers{322, 358, 281, 387}, need: needSupervisor, operation: Exec, layout: byAtFlags4},
	{name: "getxattr", numbers: numbers{191, 229, 8, 229}, need: needSupervisor, operation: GetXattr},
	{name: "lgetxattr", numbers: numbers{192, 230, 9, 230}, need: needSupervisor, operation: GetXattr, layout: byPathNoFollow},
	{name: "fgetxattr", numbers: numbers{193, 231, 10, 231}, need: needSupervisor, operation: GetXattr, layout: byFD},
	{name: "listxattr", numbers: numbers{194, 232, 11, 232}, need: needSupervisor, operation: ListXattr},
	{name: "llistxattr", numbers: numbers{195, 233, 12, 233}, need: needSupervisor, operation: ListXattr, layout: byPathNoFollow},
	{name: "flistxattr", numbers: numbers{196, 234, 13, 234}, need: needSupervisor, operation: ListXattr, layout: byFD},
	{name: "inotify_init", numbers: numbers{253, 291, absent, 316}, need: needSupervisor, operation: NewWatcher},
	{name: "inotify_init1", numbers: numbers{294, 332, 26, 360}, need: needSupervisor, operation: NewWatcher},
	{name: "inotify_add_watch", numbers: numbers{254, 292, 27, 317}, need: needSupervisor, operation: AddWatch},
	{name: "inotify_rm_watch", numbers: numbers{255, 293, 28, 318}, need: needSupervisor, operation: RemoveWatch},

	{name: "mkdir", numbers: numbers{83, 39, absent, 39}, need: needSupervisor, operation: Mkdir},
	{name: "mkdirat", numbers: numbers{258, 296, 34, 323}, need: needSupervisor, operation: Mkdir, layout: byAt},
	{name: "mknod", numbers: numbers{133, 14, absent, 14}, need: needSupervisor, operation: Mknod},
	{name: "mknodat", numbers: numbers{259, 297, 33, 324}, need: needSupervisor, operation: Mknod, layout: byAt},
	{name: "symlink", numbers: numbers{88, 83, absent, 83}, need: needSupervisor, operation: Symlink},
	{name: "symlinkat", numbers: numbers{266, 304, 36, 331}, need: needSupervisor, operation: Symlink, layout: byAt},
	{name: "link", numbers: numbers{86, 9, absent, 9}, need: needSupervisor, operation: Link, layout: byPathNoFollow},
	{name: "linkat", numbers: numbers{265, 303, 37, 330}, need: needSupervisor, operation: Link, layout: byAtFlags4},
	{name: "unlink", numbers: numbers{87, 10, absent, 10}, need: needSupervisor, operation: Remove},
	{name: "rmdir", numbers: numbers{84, 40, absent, 40}, need: needSupervisor, operation: Remove},
	{name: "unlinkat", numbers: numbers{263, 301, 35, 328}, need: needSupervisor, operation: Remove, layout: byAt},
	{name: "rename", numbers: numbers{82, 38, absent, 38}, need: needSupervisor, operation: Rename},
	{name: "renameat", numbers: numbers{264, 302, 38, 329}, need: needSupervisor, operation: Rename, layout: byAt},
	{name: "renameat2", numbers: numbers{316, 353, 276, 382}, need: needSupervisor, operation: Rename, layout: byAt},
	{name: "truncate", numbers: numbers{76, 92, 45, 92}, need: needSupervisor, operation: Truncate},
	{name: "truncate64", numbers: numbers{absent, 193, absent, 193}, need: needSupervisor, operation: Truncate},

	// These take a path too. Programs do without them on older kernels and other file systems.
	{name: "getxattrat", numbers: everywhere(464), need: needSupervisor, refusal: enosys},
	{name: "listxattrat", numbers: everywhere(465), need: needSupervisor, refusal: enosys},
	{name: "file_getattr", numbers: everywhere(468), need: needSupervisor, refusal: enosys},
	{name: "name_to_handle_at", numbers: numbers{303, 341, 264, 370}, need: needSupervisor, refusal: eopnotsupp},
	{name: "fanotify_init", numbers: numbers{300, 338, 262, 367}, need: needSupervisor, refusal: eperm},
	{name: "oldstat", numbers: numbers{absent, 18, absent, absent}, need: needSupervisor, refusal: enosys},
	{name: "oldlstat", numbers: numbers{absent, 84, absent, absent}, need: needSupervisor, refusal: enosys},
	{name: "readdir", numbers: numbers{absent, 89, absent, absent}, need: needSupervisor, refusal: enosys},

	// The supervisor could not read the arguments of a process that is not dumpable. So the request succeeds, and does nothing.
	{name: "prctl", numbers: numbers{157, 172, 167, 172}, need: needSupervisor, argTest: testDumpable, refusal: errnoAction},

	// Without a supervisor, these keep a host's file from being truncated, which an old Landlock allows.
	{name: "openat", numbers: numbers{257, 295, 56, 322}, need: needTruncation, argTest: testTruncate2, refusal: eacces},
	{name: "open", numbers: numbers{2, 5, absent, 5}, need: needTruncation, argTest: testTruncate1, refusal: eacces},
	{name: "openat2", numbers: everywhere(437), need: needTruncation, refusal: enosys},
	{name: "truncate", numbers: numbers{76, 92, 45, 92}, need: needTruncation, refusal: eacces},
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

const (
	openTruncate, openAccessMode, openPathOnly = 0x200, 3, 0x200000
	setDumpable                                = 4 // PR_SET_DUMPABLE
)

// testTruncate refuses truncating a file that is not opened for writing.
func (a *guardAssembler) testTruncate(arg uint32, passed, refused label) label {
	return a.masked(arg, openTruncate|openAccessMode, a.oneOf(refused, passed, openTruncate, openTruncate|openAccessMode))
}

// testPass allows a call that has the Pass. Only calls that Landlock restricts, or that give no access, are tested for it.
func (a *guardAssembler) testPass(caught label) label {
	second := a.load(lowHalf(5), a.oneOf(a.answer(allow), caught, a.Pass[1]))
	return a.load(lowHalf(4), a.oneOf(second, caught, a.Pass[0]))
}

func (a *guardAssembler) testDumpable(passed, ignored label) label {
	turnsOff := a.load(lowHalf(1), a.oneOf(ignored, passed, 0))
	return a.load(lowHalf(0), a.oneOf(turnsOff, passed, setDumpable))
}
