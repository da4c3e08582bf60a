package cli

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"github.com/escrow/escrow/internal/policy"
)

// restoreSandboxVariables takes escrow's variables from the nearest ancestor
// that is in a sandbox. Most clients start a server with only a few variables,
// and the gateway would then try to build a sandbox inside one.
func restoreSandboxVariables() {
	const maxAncestors = 8
	for pid, n := os.Getppid(), 0; pid > 1 && n < maxAncestors; pid, n = parentOf(pid), n+1 {
		if os.Getenv(policy.FileVariable) != "" {
			return
		}
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if !bytes.Contains(environ, []byte(policy.FileVariable+"=")) {
			continue
		}
		for variable := range strings.SplitSeq(string(environ), "\x00") {
			if name, content, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ESCROW_") {
				_ = os.Setenv(name, content)
			}
		}
	}
}

// parentOf returns 0 if it cannot tell.
func parentOf(pid int) (parent int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "\nPPid:")
	_, _ = fmt.Sscan(line, &parent)
	return parent
}

// useCwdAsStored corrects $PWD after `cd ~/APP`, since a Mac's shell would have the project under a second name.
func useCwdAsStored() {
	if runtime.GOOS != "darwin" {
		return
	}
	if stored, err := syscall.Getwd(); err == nil && policy.Resolve(os.Getenv("PWD")) != stored {
		_ = os.Setenv("PWD", stored)
	}
}
