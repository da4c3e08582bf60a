package seccomp

import (
	"fmt"
	"slices"
)

// Guard is the part of the filter that a sandbox without namespaces needs. It runs
// before the rest, and refuses the calls that Landlock does not restrict or hands
// them to a supervisor.
//
// Unlike a trap, a supervisor enforces. The sandbox can swap memory and descriptors
// after they were checked, so the supervisor never lets a call continue because of
// them. It makes the call itself, with its own copy of the arguments.
type Guard struct {
	// Supervised says that a supervisor answers. Without one, modes, times and
	// other processes' priorities can be changed freely, and nothing can listen.
	Supervised bool
	// Truncation and Signals are set if this kernel's Landlock is too old to restrict them.
	Truncation, Signals bool
	// Pass is a secret. A call that a Detour makes has it in its last two arguments, and is not handed over again.
	Pass [2]uint32
	// The kinds of socket that the command may make by itself. A supervisor makes every kind for it.
	TCP, UDP, Unix bool
}

// A Operation is what a supervisor is asked to do.
type Operation uint8

// Each table of rules has a range of operations.
const (
	noOperation Operation = iota * 50
	fileOperations
	socketOperations
	ipcOperations
	processOperations
)

// The operations on processes and terminals.
const (
	ActOnProcess   = processOperations + iota // signal another process, or set its limits or scheduling
	HandleChildren                            // set the handler of SIGCHLD
	OpenPeer                                  // open the slave of a pseudo-terminal's master
)

// OnFiles reports whether o is one of the operations in guard_files.go.
func (o Operation) OnFiles() bool { return o >= fileOperations && o < socketOperations }

// OnSockets reports whether o is one of the operations in guard_sockets.go.
func (o Operation) OnSockets() bool { return o >= socketOperations && o < ipcOperations }

// OnIPC reports whether o is one of the operations in guard_ipc.go.
func (o Operation) OnIPC() bool { return o >= ipcOperations && o < processOperations }

// A layout says where a call keeps the file or the process that it acts on.
type layout uint8

const (
	byPath         layout = iota // (path, ...)
	byPathNoFollow               // (path, ...), acting on a link itself
	byFD                         // (fd, ...)
	byAt                         // (dirfd, path, ...)
	byAtFlags2                   // (dirfd, path, AT_ flags)
	byAtFlags3                   // (dirfd, path, _, AT_ flags)
	byAtFlags4                   // (dirfd, path, _, _, AT_ flags)
	byPID                        // (pid, ...)
	byKindAndID                  // (PRIO_PROCESS or IOPRIO_WHO_PROCESS, pid, ...)
	byOwner                      // (fd, F_SETOWN, pid)
)

// A argTest is the test of a guarded call's arguments. A digit at the end of a name is the index of the argument
// that is tested.
type argTest uint8

const (
	noArgTest argTest = iota
	testSocket
	testSocketpair
	testFastOpen2
	testFastOpen3
	testSendTo
	testReceiveFrom
	testOption
	testTruncate1
	testTruncate2
	testPass
	testPassedOpen
	testDumpable
	testChildHandler
	testIoctl
	testFcntl
	testPID
	testLimit
	testPriority
	testIOPriority
)

// A need is the condition under which a guarded rule applies.
type need uint8

const (
	needAlways need = iota
	needSupervisor
	needNoSupervisor
	needTruncation
	needSignals
)

// timeUnit is the resolution of the two timestamps that a call takes, which decides their layout in memory.
type timeUnit uint8

const (
	nanoseconds timeUnit = iota
	nanoseconds64
	microseconds
	seconds
)

// A guardRule says what a Guard does with one syscall.
type guardRule struct {
	name      string
	numbers   numbers // amd64, i386, arm64, arm
	need      need
	argTest   argTest
	operation Operation
	refusal   action // the answer if the rule has no operation, or there is no supervisor
	layout    layout
	unit      timeUnit
}

const (
	eacces          = errnoAction | 13
	eprotonosupport = errnoAction | 93
	eopnotsupp      = errnoAction | 95
)

// guardTables lists all the rules. A call has at most one.
func guardTables() [][]guardRule {
	return [][]guardRule{fileRules[:], socketRules[:], processRules[:], ipcRules[:]}
}

var processRules = [...]guardRule{
	{name: "ioctl", numbers: numbers{16, 54, 29, 54}, argTest: testIoctl, operation: OpenPeer, refusal: eperm},
	{name: "fcntl", numbers: numbers{72, 55, 25, 55}, need: needSignals, argTest: testFcntl, operation: ActOnProcess, layout: byOwner, refusal: eperm},
	{name: "fcntl64", numbers: numbers{absent, 221, absent, 221}, need: needSignals, argTest: testFcntl, operation: ActOnProcess, layout: byOwner, refusal: eperm},

	{name: "rt_sigaction", numbers: numbers{13, 174, 134, 174}, need: needSupervisor, argTest: testChildHandler, operation: HandleChildren},

	// The user's other processes.
	{name: "kill", numbers: numbers{62, 37, 129, 37}, need: needSignals, argTest: testPID, operation: ActOnProcess, layout: byPID},
	{name: "tkill", numbers: numbers{200, 238, 130, 238}, need: needSignals, operation: ActOnProcess, layout: byPID},
	{name: "tgkill", numbers: numbers{234, 270, 131, 268}, need: needSignals, operation: ActOnProcess, layout: byPID},
	{name: "rt_sigqueueinfo", numbers: numbers{129, 178, 138, 178}, need: needSignals, operation: ActOnProcess, layout: byPID},
	{name: "rt_tgsigqueueinfo", numbers: numbers{297, 335, 240, 363}, need: needSignals, operation: ActOnProcess, layout: byPID},
	{name: "pidfd_send_signal", numbers: everywhere(424), need: needSignals, refusal: enosys},
	{name: "prlimit64", numbers: numbers{302, 340, 261, 369}, argTest: testLimit, operation: ActOnProcess, layout: byPID, refusal: eperm},
	{name: "setpriority", numbers: numbers{141, 97, 140, 97}, need: needSupervisor, argTest: testPriority, operation: ActOnProcess, layout: byKindAndID, refusal: eperm},
	{name: "ioprio_set", numbers: numbers{251, 289, 30, 314}, need: needSupervisor, argTest: testIOPriority, operation: ActOnProcess, layout: byKindAndID, refusal: eperm},
	{name: "sched_setparam", numbers: numbers{142, 154, 118, 154}, need: needSupervisor, argTest: testPID, operation: ActOnProcess, layout: byPID},
	{name: "sched_setscheduler", numbers: numbers{144, 156, 119, 156}, need: needSupervisor, argTest: testPID, operation: ActOnProcess, layout: byPID},
	{name: "sched_setaffinity", numbers: numbers{203, 241, 122, 241}, need: needSupervisor, argTest: testPID, operation: ActOnProcess, layout: byPID},
	{name: "sched_setattr", numbers: numbers{314, 351, 274, 380}, need: needSupervisor, argTest: testPID, operation: ActOnProcess, layout: byPID},
}

const (
	sockStream, sockDatagram, sockSeqPacket, sockTypeMask = 1, 2, 5, 0xf
	protoTCP, protoUDP, netlinkRoute, netlinkDiag         = 6, 17, 0, 4

	msgFastOpen          = 0x20000000
	setOwner, setOwnerEx = 8, 15
	childSignal          = 17
	openPeer             = 0x5441 // TIOCGPTPEER

	btrfsIoctls, cloneFile, cloneRange = 0x9400, 0x40049409, 0x4020940d
)

// refusedIoctls change a file that is open only for reading, or name a process to signal.
var refusedIoctls = [...]uint32{
	0x40086602, 0x40046602, // FS_IOC_SETFLAGS
	0x40087602, 0x40047602, 0x40086604, 0x40046604, // FS_IOC_SETVERSION, and ext4's
	0x401c5820,     // FS_IOC_FSSETXATTR
	0x40806685,     // FS_IOC_ENABLE_VERITY
	0x800c6613,     // FS_IOC_SET_ENCRYPTION_POLICY
	0xc0406618,     // FS_IOC_REMOVE_ENCRYPTION_KEY
	0x40047211,     // FAT_IOCTL_SET_ATTRIBUTES
	0x8901, 0x8902, // FIOSETOWN, SIOCSPGRP
}

func (g Guard) applies(r *guardRule, c convention) bool {
	met := [...]bool{
		needAlways:       true,
		needSupervisor:   g.Supervised,
		needNoSupervisor: !g.Supervised,
		needTruncation:   g.Truncation && !g.Supervised,
		needSignals:      g.Signals && g.Supervised,
	}
	return r.numbers[c] != absent && met[r.need]
}

// rulesFor lists the rules that apply. The most frequent come first, since the filter's search is linear.
func (g Guard) rulesFor(c convention) (applied []*guardRule) {
	for _, table := range guardTables() {
		for i := range table {
			if g.applies(&table[i], c) {
				applied = append(applied, &table[i])
			}
		}
	}
	return applied
}

// compileGuarded returns the filter with g before it.
func compileGuarded(goarch string, traps Traps, g Guard) ([]instruction, error) {
	rest, err := compile(goarch, traps)
	if err != nil {
		return nil, err
	}
	slices.Reverse(rest)
	a := guardAssembler{assembler: assembler{reversed: rest}, Guard: g, rest: label(len(rest))}
	machine := conventionsOf(goarch)
	entries := make([]label, len(machine))
	for i, c := range machine {
		next := a.pass()
		for _, r := range slices.Backward(g.rulesFor(c)) {
			next = a.branch(opEqual, uint32(r.numbers[c]), a.decideGuarded(r), next)
		}
		entries[i] = a.load(offsetNumber, next)
	}
	next := a.pass()
	for i, c := range machine {
		next = a.branch(opEqual, conventions[c].auditArch, a.jump(entries[i]), next)
	}
	a.load(offsetArch, next)
	if a.tooFar {
		return nil, fmt.Errorf("the seccomp guard for %s has a branch longer than BPF allows", goarch)
	}
	slices.Reverse(a.reversed)
	return a.reversed, nil
}

type guardAssembler struct {
	assembler
	Guard
	rest label
}

// pass leaves the call to the rest of the filter.
func (a *guardAssembler) pass() label { return a.jump(a.rest) }

func (a *guardAssembler) answer(with action) label {
	return a.emit(instruction{code: opReturn, k: uint32(with)})
}

// masked loads the low half of an argument, ANDs it with mask, and goes on at next.
func (a *guardAssembler) masked(arg, mask uint32, next label) label {
	a.jump(next)
	return a.load(lowHalf(arg), a.emit(instruction{code: opAnd, k: mask}))
}

// decideGuarded emits the instructions for a call whose number matched the rule.
func (a *guardAssembler) decideGuarded(r *guardRule) label {
	outcome := r.refusal
	if r.operation != noOperation && a.Supervised {
		outcome = notify
	}
	caught := a.answer(outcome)
	if r.argTest == noArgTest {
		return caught
	}
	passed, refused := a.pass(), a.answer(r.refusal)
	switch r.argTest {
	case testSocket, testSocketpair, testFastOpen2, testFastOpen3, testSendTo, testReceiveFrom, testOption:
		return a.testSocketCall(r.argTest, caught, passed, refused)
	case testTruncate1, testTruncate2:
		return a.testTruncate(1+uint32(r.argTest-testTruncate1), passed, refused)
	case testPass:
		return a.testPass(caught)
	case testPassedOpen:
		return a.load(lowHalf(2), a.branch(opAnyBit, openPathOnly, a.testPass(caught), caught))
	case testChildHandler:
		return a.load(lowHalf(0), a.oneOf(a.load(lowHalf(1), a.oneOf(passed, caught, 0)), passed, childSignal))
	case testDumpable:
		return a.testDumpable(passed, refused)
	case testIoctl:
		others := a.masked(1, 0xff00, a.oneOf(refused, passed, btrfsIoctls))
		others = a.oneOf(refused, a.oneOf(passed, others, cloneFile, cloneRange), refusedIoctls[:]...)
		return a.load(lowHalf(1), a.oneOf(a.either(a.Supervised, caught, passed), others, openPeer, interfaceAddress, interfacePeer, interfaceBroadcast, interfaceNetmask))
	case testFcntl:
		return a.load(lowHalf(1), a.oneOf(caught, a.oneOf(refused, passed, setOwnerEx), setOwner))
	case testPriority, testIOPriority:
		oneProcess := a.load(lowHalf(1), a.oneOf(passed, caught, 0))
		return a.load(lowHalf(0), a.oneOf(oneProcess, refused, uint32(r.argTest-testPriority)))
	case testLimit: // a call with a null new limit only reads, and passes
		caught = a.load(lowHalf(2), a.oneOf(a.load(highHalf(2), a.oneOf(passed, caught, 0)), caught, 0))
	default:
	}
	return a.load(lowHalf(0), a.oneOf(passed, caught, 0))
}

func (*guardAssembler) either(condition bool, yes, no label) label {
	if condition {
		return yes
	}
	return no
}
