package collect

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/wire"
)

const (
	day = 24 * time.Hour
	// DefaultKeepUndo is how long an operation can be undone, unless SetKeepUndo has said otherwise.
	DefaultKeepUndo = 30 * day
	keepUndoFile    = "keep-undo"
)

// ParsePeriod reads a number of days such as 30d, or what time.ParseDuration reads.
func ParsePeriod(text string) (time.Duration, error) {
	period, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		period = time.Duration(days) * day
	}
	if err != nil || period < 0 {
		return 0, hint.Wrap(fmt.Errorf("%q is not a length of time", text), "write it as 30d, 12h or 0, with at most %d days", math.MaxUint16)
	}
	return period, nil
}

// FormatPeriod is the inverse of ParsePeriod.
func FormatPeriod(period time.Duration) string {
	switch {
	case period%day == 0:
		return fmt.Sprintf("%dd", period/day)
	case period%time.Hour == 0:
		return fmt.Sprintf("%dh", period/time.Hour)
	}
	return period.String()
}

// KeepUndo returns how long a state directory keeps undo. A setting that cannot be read is an error, since the default may be shorter.
func KeepUndo(stateDir string) (time.Duration, error) {
	path := filepath.Join(stateDir, keepUndoFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return DefaultKeepUndo, nil
	}
	if err != nil {
		return 0, err
	}
	period, err := ParsePeriod(strings.TrimSpace(string(data)))
	if err != nil {
		return 0, hint.Wrap(fmt.Errorf("%s does not hold a length of time", path), "`escrow gc --set-keep-undo 30d` writes it again")
	}
	return period, nil
}

// SetKeepUndo stores how long a state directory keeps undo.
func SetKeepUndo(stateDir string, period time.Duration) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	return wire.Replace(filepath.Join(stateDir, keepUndoFile), []byte(FormatPeriod(period)+"\n"))
}
