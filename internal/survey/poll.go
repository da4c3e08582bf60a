package survey

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
)

// poller stands in for a notifier by surveying again and again.
type poller struct {
	listings map[string]listing
	reported map[plan.Mount]stamp
}

// poll returns the mounts whose file is not the one that it last saw.
func (p *poller) poll(w *Watcher) []plan.Mount {
	trees := walk{judge: w.judge, known: p.listings}
	result := trees.run(w.judge.roots)
	p.listings, w.grants = result.listings, grantsAmong(result.sightings)
	w.lookAtNamed()
	mounts := w.mountsFor(result.sightings)
	before := p.reported
	p.reported = make(map[plan.Mount]stamp, len(mounts))
	return withoutIdlePins(slices.DeleteFunc(mounts, func(m plan.Mount) bool {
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
