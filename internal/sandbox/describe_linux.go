package sandbox

// These serve the seatbelt isolation, which the tests also run on Linux.

// OwnTag does nothing: here a sandbox's processes are known by their descent.
func OwnTag(string) {}

// DescribeProcess returns a process's ID and parent, or the zero Process if it is gone.
func DescribeProcess(pid int) Process {
	if r, ok := readProcStat(pid); ok {
		return Process{PID: pid, Parent: r.Parent}
	}
	return Process{}
}
