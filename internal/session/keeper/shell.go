package keeper

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/text"
)

func isShell(program string) bool {
	shells := []string{"sh", "bash", "dash", "zsh", "ksh", "mksh", "ash", "fish", "csh", "tcsh"}
	return slices.Contains(shells, strings.TrimPrefix(filepath.Base(program), "-"))
}

// shellOperand returns a shell's first operand, and whether -c makes it a command line.
func shellOperand(argv []string) (operand string, isCommand, found bool) {
	for i := 1; i < len(argv); i++ {
		switch arg := argv[i]; {
		case arg == "--" && i+1 < len(argv):
			return argv[i+1], isCommand, true
		case arg == "--rcfile" || arg == "--init-file":
			i++
		case strings.HasPrefix(arg, "--"):
		case len(arg) > 1 && (arg[0] == '-' || arg[0] == '+'):
			isCommand = isCommand || strings.Contains(arg, "c")
			i += strings.Count(arg, "o") + strings.Count(arg, "O")
		default:
			return arg, isCommand, true
		}
	}
	return "", isCommand, false
}

// InteractiveShell reports whether argv starts a shell that reads its commands from its input.
func InteractiveShell(argv []string) bool {
	_, _, found := shellOperand(argv)
	return isShell(argv[0]) && !found
}

// shellLabel names the step of a shell that runs a command line or a script, for the named agent or for none.
func shellLabel(agentName string, argv []string) (string, bool) {
	operand, isCommand, found := shellOperand(argv)
	if isCommand && found {
		return agent.Command(agentName, operand)
	}
	return text.ShellJoin(argv...), found
}
