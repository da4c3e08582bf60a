// Package hint attaches the likely fix to an error, for the command line to
// print under it.
//
// Code that knows the fix calls [Wrap]; code that prints the error calls [Of].
// The error's own text is unchanged, and errors.Is and errors.As see through it.
package hint

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

type hinted struct {
	error
	fix string
}

func (h hinted) Unwrap() error { return h.error }

// Wrap returns err with a fix attached. A nil err stays nil.
func Wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return hinted{err, fmt.Sprintf(format, args...)}
}

// Of returns the outermost fix attached to err, or "".
func Of(err error) string {
	var h hinted
	if errors.As(err, &h) {
		return h.fix
	}
	return ""
}

// sessionCommands act on the project's default session unless they are told another.
var sessionCommands = []string{"run", "status", "diff", "show", "review", "commit", "discard", "rewind", "undo", "log", "reload"}

// InSession adds flag, such as " -s NAME", to each `escrow ...` that message suggests for a session.
func InSession(message, flag string) string {
	parts := strings.Split(message, "`")
	for i := 1; i < len(parts)-1; i += 2 {
		words := strings.Fields(parts[i])
		isSessionCommand := len(words) > 1 && words[0] == "escrow" && slices.Contains(sessionCommands, words[1])
		if isSessionCommand && !slices.Contains(words, "-s") && !slices.Contains(words, "--") {
			parts[i] += flag
		}
	}
	return strings.Join(parts, "`")
}

// ForSession returns err with InSession applied to its fix.
func ForSession(err error, flag string) error {
	if fix := Of(err); fix != "" {
		return hinted{err, InSession(fix, flag)}
	}
	return err
}
