package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/escrow/escrow/internal/hint"
)

// A stored file is a line such as "escrow ledger 2", then frames:
//
//	length (4 bytes) | CRC-32 of the payload (4) | CRC-32 of those eight (4) | payload
const frameHeader = 12

// FormatVersion is the version of every stored file.
const FormatVersion = 2

// Errors from reading a stored file.
var (
	ErrTorn    = errors.New("it ends in the middle of a record")
	ErrDamaged = errors.New("it is damaged")
	ErrNewer   = errors.New("it was written by a newer escrow")
)

// Header is the first line of a stored file of this kind.
func Header(kind string) []byte {
	return []byte("escrow " + kind + " " + strconv.Itoa(FormatVersion) + "\n")
}

// CutHeader checks a stored file's first line and returns what follows it.
func CutHeader(data []byte, kind string) ([]byte, error) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	number, named := bytes.CutPrefix(line, []byte("escrow "+kind+" "))
	version, err := strconv.Atoi(string(number))
	switch {
	case !named || err != nil || version < FormatVersion:
		return nil, ErrDamaged
	case version > FormatVersion:
		return nil, hint.Wrap(ErrNewer, "upgrade escrow; nothing was changed")
	}
	return rest, nil
}

// AppendFrameHeader appends what goes before payload in its frame.
func AppendFrameHeader(data, payload []byte) []byte {
	start := len(data)
	data = binary.LittleEndian.AppendUint32(data, uint32(len(payload)))
	data = binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(payload))
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data[start:]))
}

// CutFrame splits the first frame off data. ErrTorn is what a crash during an
// append leaves; anything else that does not add up is ErrDamaged.
func CutFrame(data []byte) (payload, rest []byte, err error) {
	if len(data) < frameHeader || len(bytes.TrimLeft(data, "\x00")) == 0 {
		return nil, nil, ErrTorn
	}
	if crc32.ChecksumIEEE(data[:8]) != binary.LittleEndian.Uint32(data[8:]) {
		return nil, nil, ErrDamaged
	}
	end := frameHeader + int(binary.LittleEndian.Uint32(data))
	if end > len(data) {
		return nil, nil, ErrTorn
	}
	payload, rest = data[frameHeader:end], data[end:]
	switch {
	case crc32.ChecksumIEEE(payload) == binary.LittleEndian.Uint32(data[4:]):
		return payload, rest, nil
	case len(rest) == 0:
		return nil, nil, ErrTorn
	}
	return nil, nil, ErrDamaged
}

// ReadFile returns the payload of a stored file that holds one frame.
func ReadFile(path, kind string) ([]byte, error) {
	payloads, err := ReadFrames(path, kind)
	if err != nil {
		return nil, err
	}
	return payloads[0], nil
}

// ReadRecord reads a stored file that holds one record.
func ReadRecord(path, kind string, fields func(*Codec)) error {
	payload, err := ReadFile(path, kind)
	if err != nil {
		return err
	}
	if err := Unmarshal(payload, fields); err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}

// WriteRecord replaces a stored file with one record, atomically and durably.
func WriteRecord(path, kind string, fields func(*Codec)) error {
	return WriteFile(path, kind, Marshal(fields))
}

// ReadFrames returns the payloads of a stored file's first frame, and of those that AppendFrame added, as far as they are whole.
func ReadFrames(path, kind string) (payloads [][]byte, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, err = CutHeader(data, kind)
	for err == nil {
		var payload []byte
		if payload, data, err = CutFrame(data); err == nil {
			payloads = append(payloads, payload)
		}
	}
	if len(payloads) == 0 {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return payloads, nil
}

// AppendFrame adds a frame to a stored file, without making it durable.
func AppendFrame(path string, payload []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(append(AppendFrameHeader(nil, payload), payload...))
	return errors.Join(err, file.Close())
}

// WriteFile replaces a stored file with one frame, atomically and durably.
func WriteFile(path, kind string, payload []byte) error {
	return Replace(path, AppendFrameHeader(Header(kind), payload), payload)
}

// Replace gives a file the parts as its new contents, atomically and durably. After
// an error it has its old contents, so that a retry does not take the work for done.
func Replace(path string, parts ...[]byte) error {
	draft := path + ".new"
	err := writeDurably(draft, parts)
	if err == nil {
		err = changeName(path, func() error { return os.Rename(draft, path) })
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// Remove removes a file durably, if there is one. After an error the file is still there.
func Remove(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return changeName(path, func() error { return os.Remove(path) })
}

func writeDurably(path string, parts [][]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = file.Write(parts[i])
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// changeName has change replace or remove path, and takes that back if the directory cannot be synced.
func changeName(path string, change func() error) error {
	takeBack := func() error { return os.Remove(path) }
	if _, err := os.Lstat(path); err == nil {
		old := path + ".old"
		if errors.Is(os.Link(path, old), fs.ErrExist) { // a kill left that
			_ = os.Remove(old)
			_ = os.Link(path, old)
		}
		defer os.Remove(old)
		takeBack = func() error { return os.Rename(old, path) }
	}
	if err := change(); err != nil {
		return err
	}
	err := Sync(filepath.Dir(path))
	if err != nil {
		err = errors.Join(err, takeBack())
	}
	return err
}

// Sync makes a file, or the entries of a directory, durable.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
