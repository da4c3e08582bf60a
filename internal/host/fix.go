package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// A fix says how to close a gap. It has commands if root can close the gap on this machine, without a restart.
type fix struct {
	advice   string
	commands []string // for sh
}

// runnable returns a fix whose commands do what action says.
func runnable(action string, commands ...string) fix {
	return fix{"`escrow doctor --fix` can " + action, commands}
}

// writeFile returns a command that replaces a file. The lines are escrow's own, and none is END.
func writeFile(path, lines string) string {
	return fmt.Sprintf("cat >%s <<'END'\n%sEND", path, lines)
}

// FixScript returns the shell script that applies the checks' fixes, or "" if none can be run.
func (e Examination) FixScript() string {
	var commands []string
	for _, check := range e.Checks {
		commands = append(commands, check.Commands...)
	}
	if len(commands) == 0 {
		return ""
	}
	return "set -e; umask 022; PATH=/usr/sbin:/usr/bin:/sbin:/bin\n" + strings.Join(commands, "\n") + "\n"
}

// RunAsRoot runs a shell script as root. sudo asks for a password on the terminal by itself.
func RunAsRoot(script string, output io.Writer) error {
	argv := []string{"/bin/sh", "-c", script}
	if os.Geteuid() != 0 {
		sudo, err := findSudo()
		if err != nil {
			return err
		}
		argv = append([]string{sudo}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", output, output
	if err := cmd.Run(); err != nil {
		return hint.Wrap(fmt.Errorf("run the commands as root: %w", err), "they are safe to run again, and an administrator can run them for you")
	}
	return nil
}

// findSudo ignores PATH, which may lead into a project, because the user is about to type a password.
func findSudo() (string, error) {
	for _, path := range []string{"/usr/bin/sudo", "/run/wrappers/bin/sudo", "/usr/bin/doas"} {
		if _, err := exec.LookPath(path); err == nil {
			return path, nil
		}
	}
	return "", hint.Wrap(errors.New("neither sudo nor doas is installed"), "run the commands, or `escrow doctor --fix`, as root")
}
