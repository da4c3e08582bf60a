package app

import (
	"time"

	"github.com/escrow/escrow/internal/collect"
)

// CollectOptions change how long undo is kept. Each is a period as collect.ParsePeriod reads it, or "".
type CollectOptions struct {
	KeepUndo    string // for this collection
	SetKeepUndo string // from now on
}

// Collected is what a collection did, and what it left.
type Collected struct {
	collect.Result
	Size     int64         // of the state directory
	KeepUndo time.Duration // the stored setting
}

// Collect frees all that nothing needs any more. With an error too, it returns what it had freed.
func (a *App) Collect(options CollectOptions) (*Collected, error) {
	periods := map[string]time.Duration{}
	for _, written := range []string{options.KeepUndo, options.SetKeepUndo} {
		period, err := collect.ParsePeriod(written)
		if err != nil && written != "" {
			return nil, invalid(err)
		}
		periods[written] = period
	}
	directory, err := a.OpenDirectory()
	if err != nil {
		return nil, err
	}
	if options.SetKeepUndo != "" {
		if err := collect.SetKeepUndo(directory.Dir(), periods[options.SetKeepUndo]); err != nil {
			return nil, err
		}
	}
	collected := &Collected{}
	if collected.KeepUndo, err = collect.KeepUndo(directory.Dir()); err != nil {
		return nil, err
	}
	keepUndo := collected.KeepUndo
	if options.KeepUndo != "" {
		keepUndo = periods[options.KeepUndo]
	}
	collected.Result, err = directory.Collect(keepUndo)
	collected.Size = collect.DiskUse(directory.Dir())
	return collected, err
}

// CollectUnattended is the collection that session.Process.StartCollection asks for. It needs no user.
func CollectUnattended(stateDir string) error {
	keepUndo, err := collect.KeepUndo(stateDir)
	if err == nil {
		_, err = collect.Collector{StateDir: stateDir, KeepUndo: keepUndo}.Run()
	}
	return err
}
