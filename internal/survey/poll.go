package survey

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
)

// A poller replaces the notifier where that does not work, by surveying again and again.
type poller struct {
	listings map[string]listing
	reported map[plan.Mount]stamp
}

// poll returns the mounts whose file has changed since the last poll.
func (p *poller) poll(w *Watcher) []plan.Mount {
	trees := walk{classifier: w.classifier, known: p.listings}
	result := trees.run(w.classifier.roots)
	p.listings = result.listings
	w.grants = grantsAmong(result.matches)
	w.examineNamed()
	mounts := w.mountsFor(result.matches)
	before := p.reported
	p.reported = make(map[plan.Mount]stamp, len(mounts))
	return withoutUnusedPins(slices.DeleteFunc(mounts, func(m plan.Mount) bool {
		var stat unix.Stat_t
		if m.Kind == plan.Pin || unix.Lstat(m.Path, &stat) != nil {
			return m.Kind != plan.Pin
		}
		p.reported[m] = stampOf(&stat) // The inode alone would not do: its number is reused.
		return before[m] == p.reported[m]
	}))
}

func explainPolling(cause error) error {
	if errors.Is(cause, unix.ENOSPC) || errors.Is(cause, unix.EMFILE) {
		cause = hint.Wrap(errors.New("out of inotify watches"),
			"raise the limits: sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=1024")
	}
	return fmt.Errorf("polling for new denied files, which in a large project can take longer than 200 ms: %w", cause)
}
