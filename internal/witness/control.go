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

// takeControls asks the host each distinct question once.
func takeControls(questions []*question) {
	first := map[Attempt]*question{}
	for _, q := range questions {
		if first[q.Attempt] == nil && q.skipped == "" {
			first[q.Attempt] = q
		}
	}
	unprivileged(func() {
		for _, q := range first {
			q.control.result = q.tryOnHost(false)
		}
	})
	for _, q := range first {
		if os.Geteuid() == 0 && q.control.isRefusal(q.Attempt.Action) && q.tryOnHost(true).succeeded() {
			q.control = control{privileged: true}
		}
	}
	for _, q := range questions {
		if same := first[q.Attempt]; same != nil {
			q.control = same.control
		}
	}
}

// tryOnHost changes nothing: its order names no subject that could be the sandbox's own.
func (q *question) tryOnHost(asRoot bool) result {
	action := q.Attempt.Action
	if action == Chmod {
		return resultOf(mayChmod(q.path, asRoot))
	}
	r := order{Action: action, Path: []byte(q.path), TCP: q.Attempt.isTCP(), Spare: true}.try()
	if r.Skipped != "" && action.changesName() {
		return resultOf(mayChangeName(action, q.path))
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

// mayChangeName goes by the directory's mode, where there is no rehearsal.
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
