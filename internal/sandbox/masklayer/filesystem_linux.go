package masklayer

import (
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/tree"
)

// Config is what a layer answers from. Its functions must not look through the layer, nor wait for anything that does.
type Config struct {
	Judge *mask.Judge
	// OnRead hears of each attempt to read what is hidden, and may refuse a stand-in too. It may open files.
	OnRead func(thread int, path string, shown mask.Shown) (refuse bool)
	// IsUsers reports whether a directory is to count as the user's own, whoever owns it.
	IsUsers func(dir string) bool
	// IsWatched reports whether Refresh follows each of the host's changes in a directory.
	IsWatched func(dir string) bool
}

// A name never expires. An overlay that holds one whose lookup then gives something else fails with ESTALE.
const forever = 100 * 365 * 24 * time.Hour

// fileSystem answers the kernel's requests, all on the server's thread.
type fileSystem struct {
	fuse.RawFileSystem // which knows no request
	answerer
	nodes *nodeTable

	openFiles  map[uint64][]byte
	lastHandle uint64
}

func newFileSystem(config Config) *fileSystem {
	return &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), answerer: newAnswerer(config, elsewhere),
		nodes: newNodeTable(), openFiles: map[uint64][]byte{},
	}
}

// elsewhere runs work on another thread, which has the process's descriptors and the host's mounts. The caller's may have neither.
func elsewhere(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	<-done
}

// refuse reports an attempt to read what is hidden.
func (f *fileSystem) refuse(header *fuse.InHeader, path string, shown mask.Shown) fuse.Status {
	elsewhere(func() { f.OnRead(int(header.Pid), path, shown) })
	return fuse.EACCES
}

// refuseIfClosed goes by what holds now, since a reload may have opened the directory.
func (f *fileSystem) refuseIfClosed(header *fuse.InHeader, dir node, path string) fuse.Status {
	if dir.role != closedDir {
		return fuse.OK
	}
	found, err := f.answerFor(dir.path)
	if err == nil && found.role != closedDir {
		return fuse.OK
	}
	return f.refuse(header, path, found.shown)
}

func (f *fileSystem) Lookup(_ <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	parent := f.nodes.get(header.NodeId)
	if parent.path == "" {
		return fuse.EIO
	}
	path := tree.Join(parent.path, name)
	if status := f.refuseIfClosed(header, parent, path); !status.Ok() {
		return status
	}
	found, err := f.answerFor(path)
	switch {
	case err != nil:
		return fuse.ToStatus(err)
	case found.role == passed:
		return fuse.ENOENT // the kernel does not keep this answer, which is good only for what the host has now
	case found.role == whiteout:
		out.NodeId, out.Attr = whiteoutID, found.attributes
		out.SetAttrTimeout(forever)
		return fuse.OK
	}
	out.NodeId, out.Attr = f.nodes.lookedUp(path, found.identity, found.attributes), found.attributes
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(f.attributesLast(path, found.role))
	return fuse.OK
}

func (f *fileSystem) attributesLast(path string, as role) time.Duration {
	switch {
	case as == judged:
		return 0 // a stand-in follows the host at once
	case f.IsWatched(path):
		return forever
	}
	return time.Second
}

func (f *fileSystem) Forget(id, lookups uint64) { f.nodes.forget(id, lookups) }

func (f *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.nodes.get(in.NodeId)
	switch in.NodeId {
	case whiteoutID:
		out.Attr = fuse.Attr{Ino: whiteoutID, Mode: unix.S_IFCHR, Nlink: 1}
		return fuse.OK
	case fuse.FUSE_ROOT_ID:
		out.Attr = fuse.Attr{Ino: fuse.FUSE_ROOT_ID, Mode: unix.S_IFDIR | 0o755, Nlink: 1, Owner: fuse.Owner{Uid: uint32(f.uid), Gid: uint32(f.gid)}}
		out.SetTimeout(forever)
		return fuse.OK
	}
	// What the host has removed or replaced stays as it was, for whoever still has it.
	out.Attr = n.attributes
	if found, err := f.current(n); err == nil && found.identity == n.identity {
		out.Attr = found.attributes
		f.nodes.setAttributes(n.id, found.attributes)
	}
	out.SetTimeout(f.attributesLast(n.path, n.role))
	return fuse.OK
}

// current is answerFor a node's path. A file that a reload has lifted stays a node until Refresh, with the host's own contents.
func (f *fileSystem) current(n node) (answer, error) {
	found, err := f.answerFor(n.path)
	if err == nil && n.role == judged && found.role == passed {
		elsewhere(func() { found.shown = mask.AsItIs(n.path) })
		found.role, found.attributes = judged, n.attributes
		found.attributes.Size = uint64(len(found.shown.Data))
	}
	return found, err
}

// Open takes the contents, so that each reader has one version of them.
func (f *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := f.nodes.get(in.NodeId)
	found, err := f.current(n)
	switch {
	case err != nil:
		return fuse.ToStatus(err)
	case found.role != judged:
		return fuse.ENOENT
	case !found.shown.Kind.HasData():
		return f.refuse(&in.InHeader, n.path, found.shown)
	}
	refused := false
	if found.shown.Kind.Hides() {
		elsewhere(func() { refused = f.OnRead(int(in.Pid), n.path, found.shown) })
	}
	if refused {
		return fuse.EACCES
	}
	f.lastHandle++
	f.openFiles[f.lastHandle] = found.shown.Data
	out.Fh, out.OpenFlags = f.lastHandle, fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (f *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	data := f.openFiles[in.Fh]
	data = data[min(in.Offset, uint64(len(data))):]
	return fuse.ReadResultData(data[:min(int(in.Size), len(data))]), fuse.OK
}

func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { delete(f.openFiles, in.Fh) }

func (f *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

// ReadDir lists nothing: the overlay adds the host's names. The kernel keeps that answer.
func (f *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, _ *fuse.DirEntryList) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	return f.refuseIfClosed(&in.InHeader, dir, dir.path)
}

func (f *fileSystem) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	n := f.nodes.get(in.NodeId)
	if n.role != judged {
		return f.refuseIfClosed(&in.InHeader, n, n.path)
	}
	if found, err := f.current(n); err != nil || found.shown.Kind == mask.Refused {
		return fuse.EACCES
	}
	return fuse.OK
}

// GetXAttr gives a directory the host's extended attributes, but for those by which the overlay would be steered.
func (f *fileSystem) GetXAttr(_ <-chan struct{}, header *fuse.InHeader, name string, value []byte) (uint32, fuse.Status) {
	n := f.nodes.get(header.NodeId)
	if n.role != openDir || strings.HasPrefix(name, "user.overlay.") {
		return 0, fuse.ENODATA
	}
	size, err := unix.Lgetxattr(n.path, name, value)
	return uint32(max(size, 0)), fuse.ToStatus(err)
}

// ListXAttr is the first thing that the overlay asks before it copies something up. So what is refused cannot be truncated or renamed either.
func (f *fileSystem) ListXAttr(_ <-chan struct{}, header *fuse.InHeader, names []byte) (uint32, fuse.Status) {
	n := f.nodes.get(header.NodeId)
	if n.role == openDir {
		size, _ := unix.Llistxattr(n.path, names) // one that the host has removed has none
		return uint32(max(size, 0)), fuse.OK
	}
	if found, err := f.current(n); err != nil || found.shown.Kind == mask.Refused {
		return 0, fuse.EACCES
	}
	return 0, fuse.OK
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	out.NameLen, out.Bsize = unix.NAME_MAX, 4096
	return fuse.OK
}
