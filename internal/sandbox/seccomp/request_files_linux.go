package seccomp

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The arguments and the results of the calls on files, in each convention.

// Flags returns a call's AT_ flags.
func (r *Request) Flags() int {
	switch r.rule.layout {
	case byAtFlags2:
		return r.Int(2)
	case byAtFlags3:
		return r.Int(3)
	case byAtFlags4:
		return r.Int(4)
	default:
		return 0
	}
}

// File returns the file that the call acts on, and the index of the first argument after it.
func (r *Request) File() (file Path, next int, err error) {
	if r.rule.layout == byFD {
		if file.DirFD = r.Int(0); file.DirFD < 0 {
			err = unix.EBADF
		}
		return file, 1, err
	}
	flags := r.Flags()
	// A null path can mean the descriptor itself.
	if r.takesDirs() && r.call.arg(1) == 0 && (flags&unix.AT_EMPTY_PATH != 0 || r.Operation == SetTimes && r.Int(0) != unix.AT_FDCWD) {
		return Path{DirFD: r.Int(0)}, 2, nil
	}
	file, next, err = r.pathFrom(0)
	if err == nil && file.Name == "" && flags&unix.AT_EMPTY_PATH == 0 && (r.Operation != Readlink || !r.takesDirs()) {
		err = unix.ENOENT
	}
	file.NoFollow = r.rule.layout == byPathNoFollow || flags&unix.AT_SYMLINK_NOFOLLOW != 0
	return file, next, err
}

// SecondFile returns the path that begins at an argument: the new name of a rename or a link.
func (r *Request) SecondFile(i int) (Path, error) {
	file, _, err := r.pathFrom(i)
	if err == nil && file.Name == "" {
		err = unix.ENOENT
	}
	return file, err
}

func (r *Request) takesDirs() bool { return r.rule.layout != byPath && r.rule.layout != byPathNoFollow }

func (r *Request) pathFrom(i int) (file Path, next int, err error) {
	file.DirFD = unix.AT_FDCWD
	if r.takesDirs() {
		file.DirFD = r.Int(i)
		i++
	}
	file.Name, err = r.CString(i)
	return file, i + 1, err
}

// How returns what an open asks for, given the index of the first argument after its file.
func (r *Request) How(next int) (how unix.OpenHow, err error) {
	const knownLimits = unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT
	switch r.rule.name {
	case "creat":
		return unix.OpenHow{Flags: unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, Mode: r.call.arg(next)}, nil
	case "openat2":
		if r.call.arg(next+1) < unix.SizeofOpenHow {
			return how, unix.EINVAL
		}
		if err = r.Read(r.call.arg(next), bytesOf(&how)); err == nil && (how.Resolve&^knownLimits != 0 || how.Flags>>32 != 0) {
			err = unix.EINVAL
		}
		return how, err
	}
	return unix.OpenHow{Flags: uint64(uint32(r.call.arg(next))), Mode: r.call.arg(next + 1)}, nil
}

// Owner returns a chown's user or group.
func (r *Request) Owner(i int) int {
	isShort := r.PointerSize() == 4 && r.rule.name != "fchownat" && !strings.HasSuffix(r.rule.name, "32")
	if isShort && uint16(r.Int(i)) == math.MaxUint16 {
		return -1
	}
	return r.Int(i)
}

// Length returns a truncate's.
func (r *Request) Length() int64 {
	if r.rule.name != "truncate64" {
		return r.Long(1)
	}
	low := 1
	if r.call.convention == arm { // which starts a pair at an even register
		low = 2
	}
	return int64(r.call.arg(low) | r.call.arg(low+1)<<32)
}

// Pointers returns the list of pointers that an argument points to, as for an exec.
func (r *Request) Pointers(i int) ([]uint64, error) {
	const most = 1 << 20
	pointers, err := r.call.pointers(r.call.arg(i), most)
	if len(pointers) == most {
		return nil, unix.E2BIG
	}
	return pointers, memoryError(err)
}

// TextAt returns the string at an address.
func (r *Request) TextAt(address uint64) (string, error) {
	const longestArgument = 128 << 10
	text, _, err := r.call.memory.text(address, longestArgument)
	return text, memoryError(err)
}

// AppendWord appends a value of C's type long, or a pointer.
func (r *Request) AppendWord(data []byte, value uint64) []byte {
	return binary.LittleEndian.AppendUint64(data, value)[:len(data)+r.PointerSize()]
}

// Times returns the access and modification times that an argument points to, or nil, which means the current time.
func (r *Request) Times(i int) ([]unix.Timespec, error) {
	address, size := r.call.arg(i), conventions[r.call.convention].pointerSize
	if address == 0 {
		return nil, nil
	}
	if r.rule.unit == nanoseconds64 {
		size = 8
	}
	var failure error
	next := func() int64 {
		word, err := r.call.memory.word(address, size)
		address += uint64(size)
		failure = errors.Join(failure, err)
		if size == 4 {
			return int64(int32(word))
		}
		return int64(word)
	}
	times := make([]unix.Timespec, 2)
	for i := range times {
		times[i].Sec = next()
		switch r.rule.unit {
		case seconds:
		case microseconds:
			times[i].Nsec = min(max(next(), -1), 1e6) * 1000
		case nanoseconds64:
			times[i].Nsec = int64(int32(next())) // the rest is padding
		default:
			times[i].Nsec = next()
		}
	}
	return times, memoryError(failure)
}

// bytesOf is for the structures that Go lays out as the kernel does.
func bytesOf[T any](structure *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(structure)), unsafe.Sizeof(*structure)) //nolint:gosec // the same memory
}

// WriteStatx writes a statx's result to where an argument points.
func (r *Request) WriteStatx(i int, x *unix.Statx_t) error { return r.Write(r.call.arg(i), bytesOf(x)) }

// WriteStat writes a stat's result to where an argument points.
func (r *Request) WriteStat(i int, st *unix.Stat_t) error {
	if r.PointerSize() == 8 {
		return r.Write(r.call.arg(i), bytesOf(st))
	}
	if !strings.HasSuffix(r.rule.name, "64") {
		return unix.ENOSYS // no C library has made those calls for twenty years
	}
	f := fields{aligns: r.call.convention == arm}
	f.wide(st.Dev).narrow(0, st.Ino, uint64(st.Mode), uint64(st.Nlink), uint64(st.Uid), uint64(st.Gid)) //nolint:unconvert // the types differ between machines
	f.wide(st.Rdev).narrow(0).wide(uint64(st.Size)).narrow(uint64(st.Blksize)).wide(uint64(st.Blocks))
	for _, when := range []unix.Timespec{st.Atim, st.Mtim, st.Ctim} {
		f.narrow(uint64(when.Sec), uint64(when.Nsec))
	}
	return r.Write(r.call.arg(i), f.wide(st.Ino).data)
}

// WriteStatfs writes a statfs's result.
func (r *Request) WriteStatfs(fs *unix.Statfs_t) error {
	if r.PointerSize() == 8 {
		return r.Write(r.call.arg(1), bytesOf(fs))
	}
	if r.rule.name != "statfs64" {
		return unix.ENOSYS
	}
	var f fields
	f.narrow(uint64(fs.Type), uint64(fs.Bsize)).wide(fs.Blocks, fs.Bfree, fs.Bavail, fs.Files, fs.Ffree)
	f.narrow(uint64(fs.Fsid.Val[0]), uint64(fs.Fsid.Val[1]), uint64(fs.Namelen), uint64(fs.Frsize), uint64(fs.Flags), 0, 0, 0, 0)
	return r.Write(r.call.arg(2), f.data)
}

// fields lays out a structure for a 32-bit caller.
type fields struct {
	data   []byte
	aligns bool // a wide field starts at a multiple of its size
}

func (f *fields) narrow(values ...uint64) *fields {
	for _, value := range values {
		f.data = binary.LittleEndian.AppendUint32(f.data, uint32(value))
	}
	return f
}

func (f *fields) wide(values ...uint64) *fields {
	if f.aligns && len(f.data)%8 != 0 {
		f.narrow(0)
	}
	for _, value := range values {
		f.data = binary.LittleEndian.AppendUint64(f.data, value)
	}
	return f
}

// AppendDirent appends one entry of a listing. next is the position after it.
func (r *Request) AppendDirent(data []byte, name string, inode uint64, kind uint8, next int64) []byte {
	start, size, isOld := len(data), 8, r.rule.name == "getdents"
	if isOld {
		size = r.PointerSize()
		data = append(r.AppendWord(r.AppendWord(data, inode), uint64(next)), 0, 0)
	} else {
		data = append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, inode), uint64(next)), 0, 0, kind)
	}
	length := (2*size + 2 + len(name) + 2 + size - 1) / size * size
	data = append(data, name...)
	data = append(data, make([]byte, start+length-len(data))...)
	binary.LittleEndian.PutUint16(data[start+2*size:], uint16(length))
	if isOld {
		data[len(data)-1] = kind
	}
	return data
}
