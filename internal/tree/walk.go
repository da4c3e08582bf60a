package tree

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Visitor sees one entry of a walk, and says whether to enter it. Its path is
// good only during the call, which may come from several goroutines.
type Visitor func(path []byte, stat Stat) (enter bool)

// Walk visits everything below dir, parents before children and otherwise in
// no order. What vanishes meanwhile is passed over.
func (t *Tree) Walk(dir string, visit Visitor) error {
	parent, name, err := t.At(dir)
	if Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	w := walk{visit: visit, spare: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))}
	if dir == "/" {
		dir = ""
	}
	w.enter(parent, name, []byte(dir))
	w.running.Wait()
	return w.err
}

// Handing a directory to another thread pays only if there is more to do here.
const worthSharing = 4

type walk struct {
	visit   Visitor
	spare   chan struct{} // one slot for each extra goroutine
	running sync.WaitGroup
	failing sync.Once
	err     error
}

func (w *walk) enter(parent int, name string, path []byte) {
	if fd, ok := w.open(parent, name, path); ok {
		w.list(fd, path)
	}
}

func (w *walk) open(parent int, name string, path []byte) (int, bool) {
	fd, err := OpenDirAt(parent, name)
	w.check(path, err)
	return fd, err == nil
}

func (w *walk) list(dir int, path []byte) {
	defer unix.Close(dir)
	names, err := readNames(dir)
	w.check(path, err)
	path = append(path, '/')
	for _, name := range names {
		child := append(path, name...) //nolint:gocritic // siblings reuse one buffer
		stat, err := StatAt(dir, name)
		w.check(child, err)
		if stat.Type == Absent || !w.visit(child, stat) || stat.Type != Dir {
			continue
		}
		if len(names) < worthSharing || !w.share(dir, name, child) {
			w.enter(dir, name, child)
		}
	}
}

func (w *walk) share(parent int, name string, path []byte) bool {
	select {
	case w.spare <- struct{}{}:
	default:
		return false
	}
	own := append(make([]byte, 0, len(path)+256), path...)
	fd, ok := w.open(parent, name, own)
	w.running.Go(func() {
		if ok {
			w.list(fd, own)
		}
		<-w.spare
	})
	return true
}

func (w *walk) check(path []byte, err error) {
	if err != nil && !Missing(err) {
		w.failing.Do(func() { w.err = failed("list", string(path), err) })
	}
}

// Parallel calls work on consecutive ranges that together cover 0 to n, on
// several goroutines if n is large, and returns the first error.
func Parallel(n int, work func(from, to int) error) error {
	const batch = 256
	if n <= batch {
		return work(0, n)
	}
	var (
		workers sync.WaitGroup
		mutex   sync.Mutex
		next    int
		first   error
	)
	take := func(err error) (from int, ok bool) {
		mutex.Lock()
		defer mutex.Unlock()
		if first == nil {
			first = err
		}
		from, next = next, next+batch
		return from, first == nil && from < n
	}
	for range min(runtime.GOMAXPROCS(0), 8) {
		workers.Go(func() {
			for from, ok := take(nil); ok; {
				from, ok = take(work(from, min(from+batch, n)))
			}
		})
	}
	workers.Wait()
	return first
}
