//go:build !linux

package harness

import (
	"errors"
	"os/exec"
	"syscall"
)

func runHelper()                      {}
func probeNamespaces() error          { return errors.ErrUnsupported }
func isolation() *syscall.SysProcAttr { return nil }
func dropPrivileges(*exec.Cmd)        {}
func raiseLoopback() error            { return errors.ErrUnsupported }

// MountTmpfs needs Linux.
func (m *Machine) MountTmpfs(string, int64) { m.t.Skip("mounts of a test's own need Linux") }
