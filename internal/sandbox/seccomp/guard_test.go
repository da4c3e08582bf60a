package seccomp

import (
	"slices"
	"strings"
	"testing"
)

func TestGuardedNumbersAreTheKernels(t *testing.T) {
	for c, known := range kernelNumbers(t) {
		for _, r := range slices.Concat(guardTables()...) {
			want := absent
			if number, ok := known[r.name]; ok {
				want = int(number)
			}
			if int(r.numbers[c]) != want {
				t.Errorf("%s on %v is %d, want %d", r.name, c, r.numbers[c], want)
			}
		}
	}
}

func TestGuardVerdicts(t *testing.T) {
	const high = 0xdead << 32
	old := Guard{Supervised: true, Truncation: true, Signals: true, Pass: [2]uint32{7, 8}}
	recent := Guard{Supervised: true, Unix: true}
	known := kernelNumbers(t)
	for _, c := range []struct {
		calls             string
		args              []uint64
		old, recent, bare action // bare has no supervisor and no sockets
	}{
		{"read write", nil, allow, allow, allow},
		{"mount io_uring_setup", nil, eperm, eperm, eperm},
		{"socketcall setxattrat file_setattr", nil, enosys, enosys, enosys},
		{"ipc shmget shmat shmctl semget semop semtimedop semtimedop_time64 semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink", nil, notify, notify, enosys},
		{"chmod fchmod fchmodat fchmodat2 fchown fchownat chown32 utimensat utimes connect bind", nil, notify, notify, allow},
		{"setxattr fremovexattr", nil, notify, notify, eopnotsupp},
		{"listen", nil, notify, notify, eacces},
		{"sendmsg sendmmsg recvmsg recvmmsg getsockname getpeername", []uint64{0, 0, 0, 0}, notify, notify, allow},
		{"sendto recvfrom", []uint64{0, 0, 0, 0, 0x1000}, notify, notify, allow},
		{"sendto recvfrom", []uint64{0, 0, 0, 0, high}, notify, notify, allow},
		{"setsockopt getsockopt", []uint64{0, levelIPv6, 26}, notify, notify, allow},
		{"setsockopt getsockopt", []uint64{0, levelSocket, optionType}, notify, notify, allow},
		{"setsockopt getsockopt", []uint64{0, levelSocket, 4}, allow, allow, allow},
		{"setsockopt", []uint64{0, protoTCP, 1}, allow, allow, allow},
		{"setsockopt", []uint64{0, high | protoTCP, high | optionSignature}, eperm, eperm, allow},
		{"setsockopt", []uint64{0, protoTCP, optionSignatureRange}, eperm, eperm, allow},
		{"ioctl", []uint64{0, interfaceNetmask}, notify, notify, allow},
		{"truncate openat2 open creat stat statx fstat getdents64 readlinkat mkdirat renameat2 inotify_init1 execveat", nil, notify, notify, allow},
		{"pidfd_send_signal", nil, enosys, allow, allow},
		{"getxattrat file_getattr oldstat", nil, enosys, enosys, allow},
		{"execve chdir openat", []uint64{0, 0, openPathOnly, 0, 7, 8}, allow, notify, allow},
		{"execve chdir openat", []uint64{0, 0, openPathOnly, 0, 7, 9}, notify, notify, allow},
		{"openat execveat", []uint64{0, 0, 0, 0, 7, 8}, notify, notify, allow},
		{"prctl", []uint64{setDumpable, 0}, errnoAction, errnoAction, allow},
		{"prctl", []uint64{setDumpable, 1}, allow, allow, allow},
		{"socket", []uint64{afInet, 0x80801}, notify, notify, eacces},
		{"socket", []uint64{afInet6, sockDatagram}, notify, notify, eacces},
		{"socket", []uint64{afInet, sockDatagram, 1}, eacces, eacces, eacces},
		{"socket", []uint64{afInet, 3}, eacces, eacces, eacces},
		{"socket", []uint64{high | afInet, sockStream, 262}, eprotonosupport, eprotonosupport, eprotonosupport},
		{"socket", []uint64{afUnix, sockSeqPacket}, notify, notify, eacces},
		{"socket", []uint64{afUnix, 3}, notify, notify, eacces},
		{"socket", []uint64{afNetlink, 3, netlinkRoute}, notify, notify, allow},
		{"socket", []uint64{afNetlink, 3, 2}, eprotonosupport, eprotonosupport, eprotonosupport},
		{"socket", []uint64{40, sockStream}, eafnosupport, eafnosupport, eafnosupport},
		{"socketpair", []uint64{afUnix, sockStream}, allow, allow, allow},
		{"socketpair", []uint64{afUnix, sockDatagram}, notify, allow, eacces},
		{"sendto sendmmsg", []uint64{0, 0, 0, msgFastOpen}, eopnotsupp, eopnotsupp, eopnotsupp},
		{"sendmsg", []uint64{0, 0, msgFastOpen | 1}, eopnotsupp, eopnotsupp, eopnotsupp},
		{"sendto recvfrom", []uint64{0, 0, 0x4000, 0x4000}, allow, allow, allow},
		{"kill tgkill rt_sigqueueinfo", []uint64{7}, notify, allow, allow},
		{"kill sched_setaffinity", []uint64{high}, allow, allow, allow},
		{"fcntl", []uint64{0, setOwner}, notify, allow, allow},
		{"fcntl", []uint64{0, setOwnerEx}, eperm, allow, allow},
		{"prlimit64", []uint64{7, 0, high}, notify, notify, eperm},
		{"prlimit64", []uint64{7, 0, 0}, allow, allow, allow},
		{"setpriority", []uint64{2, 0}, eperm, eperm, allow},
		{"ioprio_set", []uint64{1, 7}, notify, notify, allow},
		{"ioctl", []uint64{0, high | 0x40086602}, eperm, eperm, eperm},
		{"ioctl", []uint64{0, 0x5000940f}, eperm, eperm, eperm},
		{"ioctl", []uint64{0, tiocsti}, eperm, eperm, eperm},
		{"ioctl", []uint64{0, cloneFile}, allow, allow, allow},
		{"ioctl", []uint64{0, openPeer}, notify, notify, allow},
	} {
		for guard, want := range map[Guard]action{old: c.old, recent: c.recent, {}: c.bare} {
			for _, goarch := range []string{"amd64", "arm64"} {
				program, err := compileGuarded(goarch, 0, guard)
				e := evaluatorOf(t, program, err)
				for _, convention := range conventionsOf(goarch) {
					for name := range strings.FieldsSeq(c.calls) {
						if number, ok := known[convention][name]; ok {
							if got := e.run(conventions[convention].auditArch, number, c.args...); got != want {
								t.Errorf("%+v: %s%x on %v gives %v, want %v", guard, name, c.args, convention, got, want)
							}
						}
					}
				}
			}
		}
	}
}
