package masklayer

import (
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// IsCrowded reports whether the layer knows so many names that Refresh would be slow. Dropping its mount's cache ends that.
func (l *Layer) IsCrowded() bool {
	const many = 5000
	return l.files.nodes.count() > many
}

// Refresh makes the layer show what the host has now, and what the policy says now. The overlays are to be refreshed after it.
func (l *Layer) Refresh() { elsewhere(l.refresh) }

func (l *Layer) refresh() {
	host, retired := l.answerer(), ""
	for _, n := range l.files.nodes.named() {
		if retired != "" && tree.Within(n.path, retired) {
			l.files.nodes.retire(n.id)
			continue
		}
		found, err := host.answerFor(n.path)
		switch {
		case err != nil || found.identity != n.identity:
			// Before it makes a directory, the kernel always looks the name up again, and drops a node that it no
			// longer leads to. Unlike an invalidation, that leaves the node usable for an overlay that has it in use.
			_ = unix.Mkdirat(l.root, "."+n.path, 0)
			l.files.nodes.retire(n.id)
			retired = n.path
		case n.role == openDir && hasChanged(n, found):
			var st unix.Statx_t
			_ = unix.Statx(l.root, "."+n.path, unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st) // the kernel keeps what it is told
		}
	}
}

func hasChanged(n node, found answer) bool {
	return n.attributes.Ctime != found.attributes.Ctime || n.attributes.Ctimensec != found.attributes.Ctimensec
}

// Hides reports whether the layer has a file, or a directory, that can be mounted over path to hide it.
func (l *Layer) Hides(path string, isDir bool) (hides bool) {
	elsewhere(func() {
		found, err := l.answerer().answerFor(path)
		hides = err == nil && (isDir && found.role == closedDir || !isDir && found.role == judged)
	})
	if hides && !isDir {
		l.refusePolling.Do(l.pollOnce)
	}
	return hides
}

// pollOnce teaches the kernel that the layer's files cannot be polled, by a file that go-fuse keeps for this. Go polls each
// file that it opens, and does not expect to wait: with a garbage collection pending, the keeper would never answer itself.
func (l *Layer) pollOnce() {
	if fd, err := unix.Openat(l.root, ".go-fuse-epoll-hack", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		defer unix.Close(fd)
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) // it is the layer's refusal that counts
	}
}

// answerer is for work that runs elsewhere already.
func (l *Layer) answerer() answerer { return newAnswerer(l.files.Config, func(work func()) { work() }) }
