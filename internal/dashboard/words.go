package dashboard

import "strings"

// argvOf splits a command line as a shell would, so that escrow sees which
// program it is and gives a known agent its profile. A line that needs more of
// a shell than quotes goes to one.
func argvOf(line string) []string {
	viaShell := []string{"sh", "-c", line}
	var argv []string
	var word strings.Builder
	var quote rune
	inWord := false
	for _, r := range line + " " {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote == '"' && strings.ContainsRune("$`\\", r):
			return viaShell
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote, inWord = r, true
		case strings.ContainsRune("|&;<>()$`\\*?[{~#!\n", r) || r == '=' && len(argv) == 0:
			return viaShell
		case r != ' ' && r != '\t':
			word.WriteRune(r)
			inWord = true
		case inWord:
			argv, inWord = append(argv, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 {
		return viaShell
	}
	return argv
}
