package survey

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
)

const (
	cacheVersion = "escrow survey 1\n"
	cachePrefix  = "survey-"
	// worthCaching is the number of entries read from disk at which saving the
	// cache costs less than reading them again.
	worthCaching = 300
	keptCaches   = 32
)

// stamp changes whenever a name is added to or removed from a directory.
type stamp struct {
	device, inode uint64
	mtime, ctime  int64
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{uint64(stat.Dev), stat.Ino, stat.Mtim.Nano(), stat.Ctim.Nano()} //nolint:unconvert // Dev is narrower on macOS.
}

// isStableAt reports whether any change after now will give a different stamp.
// A change within the same tick of the file system's clock would not.
func (s stamp) isStableAt(now time.Time) bool {
	tick := 50 * time.Millisecond
	if s.ctime%int64(time.Second) == 0 {
		tick += time.Second
	}
	return s.ctime < now.Add(-tick).UnixNano()
}

// cache is a file of listings that were made for one key. Its layout is the
// version, the key, the listings and a CRC-32 of all those.
type cache struct {
	path string
	key  func() string // lazy: it is costly, and a small project never needs it
}

func cacheFor(dir string, p *policy.Policy) cache {
	// The name only separates the policies that are used in one project. The key decides whether the cache is valid.
	name := fnv.New64a()
	fmt.Fprintln(name, p.Root, p.Agent, p.Direct, len(p.Rules))
	return cache{
		path: filepath.Join(dir, fmt.Sprintf("%s%016x", cachePrefix, name.Sum64())),
		key:  sync.OnceValue(func() string { return fmt.Sprintln(p.Fingerprint(), p.Home, os.Geteuid(), os.Getegid()) }),
	}
}

// load returns nothing if the cache is missing, damaged or of another version.
func (c cache) load() map[string]listing {
	data, err := os.ReadFile(c.path)
	if err != nil || len(data) < crc32.Size {
		return nil
	}
	body, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(sum) {
		return nil
	}
	return decodeListings(body, c.key())
}

func (c cache) save(listings map[string]listing) error {
	dir := filepath.Dir(c.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, cachePrefix+"new-")
	if err != nil {
		return err
	}
	body := encodeListings(listings, c.key())
	_, err = file.Write(binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
	// No fsync: the checksum catches a file that a crash cut short.
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), c.path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return removeOldCaches(dir)
}

func removeOldCaches(dir string) error {
	entries, err := os.ReadDir(dir)
	if len(entries) <= keptCaches {
		return err
	}
	var caches []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasPrefix(e.Name(), cachePrefix) {
			caches = append(caches, info)
		}
	}
	slices.SortFunc(caches, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range caches[min(keptCaches, len(caches)):] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old.Name())))
	}
	return err
}

func encodeListings(listings map[string]listing, key string) []byte {
	out := []byte(cacheVersion)
	number := func(n uint64) { out = binary.AppendUvarint(out, n) }
	word := func(s string) { number(uint64(len(s))); out = append(out, s...) }
	flagged := func(n int, flag bool) {
		n <<= 1
		if flag {
			n |= 1
		}
		number(uint64(n))
	}
	word(key)
	number(uint64(len(listings)))
	for dir, l := range listings {
		word(dir)
		number(l.stamp.device)
		number(l.stamp.inode)
		number(uint64(l.stamp.mtime))
		number(uint64(l.stamp.ctime))
		flagged(len(l.entries), l.foreignFiles)
		for _, e := range l.entries {
			word(e.name)
			flagged(int(e.kind), e.mayMatch)
		}
	}
	return out
}

// decoder reads what encodeListings wrote. After a fault it yields zeros.
type decoder struct {
	data    []byte
	text    string // the same bytes, for names to share
	at      int
	damaged bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data[d.at:])
	if size <= 0 {
		d.damaged = true
		return 0
	}
	d.at += size
	return n
}

// length checks a count of things that take at least a byte each.
func (d *decoder) length(n uint64) int {
	if n > uint64(len(d.data)-d.at) {
		d.damaged = true
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.length(d.number())
	d.at += n
	return d.text[d.at-n : d.at]
}

func decodeListings(data []byte, key string) map[string]listing {
	d := decoder{data: data, text: string(data), at: len(cacheVersion)}
	if !strings.HasPrefix(d.text, cacheVersion) || d.string() != key {
		return nil
	}
	count := d.length(d.number())
	listings := make(map[string]listing, count)
	for range count {
		dir := d.string()
		l := listing{stamp: stamp{d.number(), d.number(), int64(d.number()), int64(d.number())}}
		n := d.number()
		l.entries, l.foreignFiles = make([]entry, d.length(n>>1)), n&1 != 0
		for i := range l.entries {
			name, kind := d.string(), d.number()
			l.entries[i] = entry{name, uint8(kind >> 1), kind&1 != 0}
		}
		if d.damaged {
			return nil
		}
		listings[dir] = l
	}
	return listings
}
