package agent

import (
	"slices"
	"strings"
)

// Command takes the line that the named agent gave to `sh -c`. It returns the
// command as the model wrote it, or false if the shell is the agent's housekeeping.
func Command(name, line string) (command string, ok bool) {
	// A wrapper is known by its shape, so also where the agent goes by another name, as under npx.
	for _, unwrap := range []func(string) (string, bool){unwrapClaude, unwrapGemini} {
		if command, ok := unwrap(line); ok {
			return command, true
		}
	}
	p := profileOf(name)
	if p.wrapsCommands || slices.ContainsFunc(p.housekeeping, func(mark string) bool { return strings.Contains(line, mark) }) {
		return "", false
	}
	return line, true
}

// unwrapClaude reads `SET-UP && eval WORD [< /dev/null] && pwd -P >| FILE`.
func unwrapClaude(line string) (string, bool) {
	_, rest, found := strings.Cut(line, " && eval ")
	if !found {
		return "", false
	}
	command, rest := firstWord(rest)
	return command, strings.Contains(rest, " && pwd -P >")
}

// unwrapGemini reads `SET-UP ( trap '...' EXIT \n COMMAND \n ) \n __code=$? ...`.
func unwrapGemini(line string) (string, bool) {
	setUp, rest, _ := strings.Cut(line, "' EXIT\n")
	end := strings.LastIndex(rest, "\n)\n__code=$?")
	if end < 0 || !strings.Contains(setUp, "_bgpids_file=") {
		return "", false
	}
	return rest[:end], true
}

// firstWord takes the quotes off the shell word that line starts with.
func firstWord(line string) (word, rest string) {
	var (
		plain strings.Builder
		quote byte
	)
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote == 0 && c == ' ':
			return plain.String(), line[i:]
		case c == '\\' && i+1 < len(line) && (quote == 0 || quote == '"' && strings.IndexByte("$`\"\\", line[i+1]) >= 0):
			i++
			plain.WriteByte(line[i])
		default:
			plain.WriteByte(c)
		}
	}
	return plain.String(), ""
}
