package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/tree"
)

// readFile reads a regular file of bounded size. A repository can put a FIFO
// or a link to a device where a policy is expected.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, cannotRead(path, err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, cannotRead(path, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, cannotRead(path, err)
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	return data, nil
}

func cannotRead(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}

// mayExist reports whether anything is at path. A path that cannot be examined
// counts as existing, so that reading it fails instead of its denies being dropped.
func mayExist(path string) bool {
	var stat syscall.Stat_t
	err := syscall.Lstat(path, &stat)
	return !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ENOTDIR)
}

func exists(path string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(path, &stat) == nil
}

const byteOrderMark = "\ufeff"

// decodeText returns a file's text with LF for each line end. The file is UTF-8, unless a byte order mark says UTF-16.
func decodeText(name string, data []byte) (string, error) {
	decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return "", fmt.Errorf("cannot decode %s: %w", name, err)
	}
	content := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decoded)
	refuse := func(offset int, cause string) error {
		at := origin{name, 1 + strings.Count(content[:offset], "\n")}
		return hint.Wrap(at.errorf("%s", cause), "save the file as UTF-8")
	}
	if offset := strings.IndexByte(content, 0); offset >= 0 {
		return "", refuse(offset, "a NUL byte: this is not text, or is UTF-16 without a byte order mark")
	}
	if offset := strings.IndexRune(content, utf8.RuneError); offset >= 0 {
		return "", refuse(offset, "a character that is not UTF-8: the file is in another encoding, or damaged")
	}
	return content, nil
}

// Resolve follows the symlinks in an absolute path, as far as it exists.
func Resolve(path string) string { return resolver{}.resolve(path) }

// A resolver follows symlinks and caches the results, since most patterns share their directories.
type resolver map[string]resolved

type resolved struct {
	path   string
	absent bool
}

const maxLinks = 40

func (r resolver) resolve(path string) string {
	links := maxLinks
	return r.follow(path, &links).path
}

func (r resolver) follow(path string, links *int) resolved {
	slash := strings.LastIndexByte(path, '/')
	if slash < 0 || path == "/" {
		return resolved{path: "/"}
	}
	if known, ok := r[path]; ok {
		return known
	}
	result := r.follow(path[:slash], links)
	name := path[slash+1:]
	switch name {
	case "", ".":
	case "..":
		result = resolved{path: filepath.Dir(result.path)}
	default:
		dir := result.path
		result.path = path
		if dir != path[:slash] {
			result.path = tree.Join(dir, name)
		}
		if !result.absent {
			result = r.followLink(dir, result.path, links)
		}
	}
	r[path] = result
	return result
}

func (r resolver) followLink(dir, path string, links *int) resolved {
	var buffer [4096]byte
	size, err := syscall.Readlink(path, buffer[:])
	if err != nil || *links == 0 {
		return resolved{path, !errors.Is(err, syscall.EINVAL)}
	}
	*links--
	return r.follow(absolute(dir, string(buffer[:size])), links)
}

// absolute joins a relative path to dir. It leaves any .. in place for resolve,
// which knows about symlinks.
func absolute(dir, path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return tree.Join(dir, path)
}

func getenv(environ []string, name string) string {
	for _, entry := range environ {
		if len(entry) > len(name) && entry[len(name)] == '=' && entry[:len(name)] == name {
			return entry[len(name)+1:]
		}
	}
	return ""
}
