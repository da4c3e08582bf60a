package host

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Seatbelt is the isolation of macOS.
const Seatbelt = "seatbelt"

// NeverRunOnAMac is the warning that every report about macOS includes.
const NeverRunOnAMac = "escrow has not been run on a Mac: its Seatbelt profiles were checked only against a model"

// standIns is set by the linker, for tests. It names an environment variable whose value
// is a directory of fake macOS programs, and makes escrow treat this machine as a Mac.
var standIns string

func system() string {
	if standIns != "" {
		return "darwin"
	}
	return runtime.GOOS
}

// MacProgram is the path of one of macOS's own programs, which PATH could replace.
func MacProgram(name string) string {
	if standIns != "" {
		return os.Getenv(standIns) + "/" + name
	}
	return "/usr/bin/" + name
}

// KernelVersion changes with every update of the system.
func KernelVersion() (release, build string) {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only on a bad address
	return unix.ByteSliceToString(name.Release[:]), unix.ByteSliceToString(name.Version[:])
}

func examineMac() Examination {
	exam := Examination{Host: Probe().For(Seatbelt)}
	exam.Kernel, _ = KernelVersion()
	applies := Check{Name: Seatbelt, Status: OK, Detail: "sandbox-exec applies a profile"}
	if err := tryMacProgram("sandbox-exec", "-p", "(version 1)(allow default)", "/usr/bin/true"); err != nil {
		applies = gap(Seatbelt, Failed, err.Error(), fix{advice: "start escrow outside any other sandbox: Seatbelt does not nest"})
	}
	logs := Check{Name: "unified-log", Status: OK, Detail: "denials can be read, though the kernel leaves some out"}
	if err := tryMacProgram("log", "show", "--last", "1s", "--predicate", "processID == 0"); err != nil {
		logs = gap(logs.Name, Limited, "`log` and `learn` see only the proxy's denials: "+err.Error(), fix{advice: "use an administrator's account"})
	}
	exam.Checks = []Check{{Name: "macos", Status: Limited, Detail: NeverRunOnAMac}, applies, logs}
	return exam
}

func tryMacProgram(name string, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	output, err := exec.CommandContext(ctx, MacProgram(name), args...).CombinedOutput()
	if err != nil {
		firstLine, _, _ := strings.Cut(string(output), "\n")
		return fmt.Errorf("%s: %s", name, cmp.Or(firstLine, err.Error()))
	}
	return nil
}
