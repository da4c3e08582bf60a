package masklayer

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The keeper both serves the layer and reads through it. If it is killed while one of its threads waits for an
// answer, that thread cannot end until the FUSE device is closed, and a process's descriptors stay open until
// its last thread has ended. So the device is open only in the server's thread, which has a table of descriptors
// to itself. That thread must therefore use no os.File: see elsewhere.

// Layer is the server of one mask layer.
type Layer struct {
	device int // in the server thread's table
	work   chan func()
	files  *fileSystem
	root   int // the mount

	refusePolling sync.Once
}

// Open opens the FUSE device in a thread of its own. The caller is in the user namespace that will have the mount.
func Open() (*Layer, error) {
	l := &Layer{work: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good: no other goroutine could use its descriptors
		for work := range l.work {
			work()
		}
	}()
	return l, l.onThread(func() (err error) {
		if err := takeOwnDescriptors(); err != nil {
			return err
		}
		l.device, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		return os.NewSyscallError("open /dev/fuse", err)
	})
}

func (l *Layer) onThread(work func() error) error {
	done := make(chan error, 1)
	l.work <- func() { done <- work() }
	return <-done
}

// takeOwnDescriptors gives the thread a table with only the standard streams and the descriptors of Go's own poller.
func takeOwnDescriptors() error {
	if err := unix.Unshare(unix.CLONE_FILES); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	const early = 64 // the keeper has opened next to nothing by now
	for fd := 3; fd < early; fd++ {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && fs.Type != unix.ANON_INODE_FS_MAGIC {
			_ = unix.Close(fd)
		}
	}
	return unix.CloseRange(early, ^uint(0), 0)
}

// Mount starts serving, and returns the layer as a detached mount, which stays open for Refresh.
func (l *Layer) Mount(config Config) (mount int, err error) {
	context, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("open the fuse file system", err)
	}
	defer unix.Close(context)
	if err := l.onThread(func() error { return l.configure(context) }); err != nil {
		return -1, fmt.Errorf("create a fuse file system: %w", err)
	}
	l.files = newFileSystem(config)
	l.work <- l.serve
	l.root, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	return l.root, os.NewSyscallError("mount the mask layer", err)
}

// configure runs on the server's thread, since the kernel looks the device up among its caller's descriptors.
// context is one of the other threads'.
func (l *Layer) configure(context int) error {
	process, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	if context, err = unix.PidfdGetfd(process, context, 0); err != nil {
		return err
	}
	defer unix.Close(context)
	for _, option := range [][2]string{
		{"fd", strconv.Itoa(l.device)}, {"rootmode", "40000"}, {"user_id", strconv.Itoa(os.Geteuid())}, {"group_id", strconv.Itoa(os.Getegid())},
	} {
		err = errors.Join(err, unix.FsconfigSetString(context, option[0], option[1]))
	}
	// Were it writable, each listing would make the kernel ask again for the directory's time of access.
	return errors.Join(err, unix.FsconfigSetFlag(context, "ro"), unix.FsconfigSetFlag(context, "allow_other"), unix.FsconfigCreate(context))
}

func (l *Layer) serve() {
	server := fuse.NewProtocolServer(l.files, &fuse.MountOptions{
		DisableReadDirPlus: true, ExplicitDataCacheControl: true, MaxWrite: largestReply, Logger: log.New(io.Discard, "", 0),
	})
	request, reply := make([]byte, largestReply+headerRoom), make([]byte, largestReply+headerRoom)
	in, out := [][]byte{nil}, [][]byte{reply}
	for {
		size, err := unix.Read(l.device, request)
		if errors.Is(err, unix.ENODEV) {
			return // the layer has been unmounted
		} else if err != nil {
			continue // the request was interrupted
		}
		in[0] = request[:size]
		if size, _ = server.HandleRequest(in, out); size > 0 {
			_, _ = unix.Write(l.device, reply[:size]) // it fails if the caller has been killed
		}
	}
}

const (
	largestReply = 128 << 10
	headerRoom   = 4 << 10
)
