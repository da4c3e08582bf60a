package seccomp

// A convention is one way of making a syscall. A process can use both of its
// machine's conventions, each with its own numbers.
type convention int

const (
	amd64 convention = iota
	i386
	arm64
	arm
)

// numbers holds a syscall's number in each convention.
type numbers [4]int16

// absent marks a convention that lacks the syscall.
const absent = -1

// everywhere is for syscalls since Linux 5.1, which have one number.
func everywhere(number int16) numbers { return numbers{number, number, number, number} }

// lastKnown is the newest syscall that the table was checked against. Later
// ones, which may be new ways to mount, fail as they do on an older kernel.
// So does all of x32, which shares amd64's architecture and sets bit 30.
const lastKnown = 471

// 32-bit arm keeps its own calls, such as set_tls, far above the rest.
const (
	armPrivateFirst = 0xf0001
	armPrivateLast  = 0xf0006
)

var conventions = [...]struct {
	name        string
	auditArch   uint32
	pointerSize int
	noFollow    uint64 // O_NOFOLLOW
}{
	amd64: {"x86-64", 0xc000003e, 8, 0x20000},
	i386:  {"i386", 0x40000003, 4, 0x20000},
	arm64: {"aarch64", 0xc00000b7, 8, 0x8000},
	arm:   {"arm", 0x40000028, 4, 0x8000},
}

func (c convention) String() string { return conventions[c].name }

// conventionsOf returns nil for an architecture that has no filter.
func conventionsOf(goarch string) []convention {
	switch goarch {
	case "amd64":
		return []convention{amd64, i386}
	case "arm64":
		return []convention{arm64, arm}
	}
	return nil
}
