package sandbox

// These serve the seatbelt isolation, which the tests also run on Linux.

// OwnTag does nothing: here a sandbox's processes are known by their descent.
func OwnTag(string) {}

// Describe gives a process's parent; all is zero if it is gone.
func Describe(pid int) Process {
	if r, ok := relative(pid); ok {
		return Process{PID: pid, Parent: r.Parent}
	}
	return Process{}
}
