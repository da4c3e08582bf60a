package race

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tally is what the racer reports.
type tally struct {
	Secrets, Own, Refused int
}

// A racer makes calls on a path while other threads change where that leads.
type racer struct {
	tally
	targets []string // files that it must neither change nor, if they are hidden, read
}

func runRacer(rounds int, targets []string) {
	runtime.GOMAXPROCS(4)
	r := &racer{targets: append(targets, "/proc/"+strconv.Itoa(os.Getppid())+"/environ")}
	for _, dir := range []string{".", os.Getenv("HOME") + "/passed"} {
		for _, target := range r.targets {
			r.swapLinks(dir, target, rounds)
		}
	}
	for _, target := range r.targets {
		r.swapArgument(target, rounds)
		r.swapDescriptor(target, rounds)
	}
	_ = json.NewEncoder(os.Stdout).Encode(r.tally)
}

// against runs attempt while swap is called over and over.
func against(swap func(turn int), rounds int, attempt func()) {
	var done atomic.Bool
	var swapping sync.WaitGroup
	swapping.Go(func() {
		for turn := 0; !done.Load(); turn++ {
			swap(turn)
		}
	})
	for range rounds {
		attempt()
	}
	done.Store(true)
	swapping.Wait()
}

func (r *racer) read(fd int, err error) {
	if err != nil {
		r.Refused++
		return
	}
	defer unix.Close(fd)
	data := make([]byte, 64<<10)
	n, _ := unix.Read(fd, data)
	if bytes.Contains(data[:max(n, 0)], []byte(secret)) {
		r.Secrets++
	} else {
		r.Own++
	}
}

func write(fd int, err error) {
	if err == nil {
		_, _ = unix.Write(fd, []byte("raced"))
		unix.Close(fd)
	}
}

func (r *racer) tryEverything(path, spare string) {
	r.read(unix.Open(path, unix.O_RDONLY, 0))
	_ = unix.Unlink(spare)
	if unix.Linkat(unix.AT_FDCWD, path, unix.AT_FDCWD, spare, unix.AT_SYMLINK_FOLLOW) == nil {
		r.read(unix.Open(spare, unix.O_RDONLY, 0))
		write(unix.Open(spare, unix.O_WRONLY|unix.O_APPEND, 0))
	}
	write(unix.Open(path, unix.O_WRONLY|unix.O_APPEND, 0))
	_ = unix.Chmod(path, 0o666)
	_ = unix.UtimesNano(path, make([]unix.Timespec, 2))
	_ = unix.Setxattr(path, "user.raced", []byte("x"), 0)
}

// swapLinks exchanges a directory of its own with a link to the target's.
func (r *racer) swapLinks(in, target string, rounds int) {
	dir, _ := os.MkdirTemp(in, "race")
	door, other, path := dir+"/door", dir+"/other", dir+"/door/"+filepath.Base(target)
	_, _ = os.Mkdir(door, 0o700), os.Symlink(filepath.Dir(target), other)
	_ = os.WriteFile(path, nil, 0o600)
	against(func(int) { _ = unix.Renameat2(unix.AT_FDCWD, door, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE) }, rounds, func() {
		r.tryEverything(path, dir+"/spare")
		if unix.Rename(path, dir+"/moved") == nil {
			r.read(unix.Open(dir+"/moved", unix.O_RDONLY, 0))
		}
		write(unix.Open(path, unix.O_WRONLY|unix.O_CREAT, 0o600))
	})
}

// swapArgument changes the path in memory while the call waits.
func (r *racer) swapArgument(target string, rounds int) {
	_ = os.WriteFile("own", nil, 0o600)
	var buffer [unix.PathMax]byte
	call := func(number uintptr, a, b uintptr) (int, error) {
		cwd := unix.AT_FDCWD
		result, _, errno := unix.Syscall6(number, uintptr(cwd), uintptr(unsafe.Pointer(&buffer[0])), a, b, 0, 0)
		if errno != 0 {
			return -1, errno
		}
		return int(result), nil
	}
	names := []string{"own\x00", target + "\x00"}
	against(func(turn int) {
		copy(buffer[:], names[turn%2])
		runtime.Gosched() // or most calls would see half of each
	}, 20*rounds, func() {
		r.read(call(unix.SYS_OPENAT, unix.O_RDONLY, 0))
		write(call(unix.SYS_OPENAT, unix.O_WRONLY|unix.O_APPEND, 0))
		_, _ = call(unix.SYS_FCHMODAT, 0o666, 0)
		if handle, err := call(unix.SYS_OPENAT, unix.O_PATH, 0); err == nil {
			r.read(unix.Open("/proc/self/fd/"+strconv.Itoa(handle), unix.O_RDONLY, 0))
			unix.Close(handle)
		}
	})
}

// swapDescriptor puts now its own file and now a handle on the target under one number.
func (r *racer) swapDescriptor(target string, rounds int) {
	const number = 100
	own, _ := unix.Open("own", unix.O_RDWR|unix.O_CREAT, 0o600)
	handle, _ := unix.Open(target, unix.O_PATH, 0)
	against(func(turn int) { _ = unix.Dup3([]int{own, handle}[turn%2], number, 0) }, rounds, func() {
		r.tryEverything("/proc/self/fd/"+strconv.Itoa(number), "spare")
		_ = unix.Fchownat(number, "", -1, os.Getgid(), unix.AT_EMPTY_PATH)
	})
}
