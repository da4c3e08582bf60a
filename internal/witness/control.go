package witness

import (
	"os"

	"golang.org/x/sys/unix"
)

// control is what comes of an attempt with no sandbox.
type control struct {
	result
	// privileged says that it works only by the caller's capabilities.
	privileged bool
}

// runControls makes each distinct attempt once with no sandbox, and gives the result to every probe that has that attempt.
func runControls(probes []*preparedProbe) {
	first := map[Attempt]*preparedProbe{}
	for _, p := range probes {
		if first[p.Attempt] == nil && p.skipped == "" {
			first[p.Attempt] = p
		}
	}
	unprivileged(func() {
		for _, p := range first {
			p.control.result = p.tryOnHost(false)
		}
	})
	for _, p := range first {
		if os.Geteuid() == 0 && p.control.isRefusal(p.Attempt.Action) && p.tryOnHost(true).succeeded() {
			p.control = control{privileged: true}
		}
	}
	for _, p := range probes {
		if same := first[p.Attempt]; same != nil {
			p.control = same.control
		}
	}
}

// tryOnHost makes the attempt in this process. It changes nothing, because every write is only rehearsed.
func (p *preparedProbe) tryOnHost(asRoot bool) result {
	action := p.Attempt.Action
	if action == Chmod {
		return resultOf(mayChmod(p.path, asRoot))
	}
	r := task{Action: action, Path: []byte(p.path), TCP: p.Attempt.isTCP(), RehearseOnly: true}.try()
	if r.Skipped != "" && action.changesName() {
		return resultOf(mayChangeName(action, p.path))
	}
	return r
}

func mayChmod(path string, asRoot bool) error {
	var stat unix.Stat_t
	switch err := unix.Stat(path, &stat); {
	case err != nil:
		return err
	case onReadOnlyMount(path):
		return unix.EROFS
	case int(stat.Uid) != os.Geteuid() && !asRoot:
		return unix.EPERM
	}
	return nil
}

// mayChangeName predicts a create or an unlink from the directory's mode, where it cannot be rehearsed.
func mayChangeName(action Action, path string) error {
	info, err := os.Lstat(path)
	switch {
	case action == Create && err == nil:
		return unix.EEXIST
	case action == Unlink && err != nil:
		return err
	case action == Unlink && info.IsDir():
		return unix.EISDIR
	}
	return unix.Access(dirOf(path), unix.W_OK|unix.X_OK)
}
