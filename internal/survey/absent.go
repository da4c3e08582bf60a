package survey

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// absences remembers which paths the host lacks. The catalogue names hundreds, and most lie in a few directories that do not exist.
type absences map[string]bool

func (a absences) lacks(path string) bool {
	isAbsent, isKnown := a[path]
	if !isKnown && path != "/" && path != "" {
		var stat unix.Stat_t
		isAbsent = a.lacks(tree.Parent(path)) || errors.Is(unix.Lstat(path, &stat), unix.ENOENT)
		a[path] = isAbsent
	}
	return isAbsent
}
