package gitrepo

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/tree"
)

// Git takes a file for unchanged, without reading it, if its inode, size and times are as the index
// says. It makes an exception for a "racy" entry, whose file is no older than the index itself.

// unverified is the device of an entry that is right only while it is racy. Git does not compare devices.
const unverified = 1<<32 - 1

func (e entry) isUnverified() bool {
	return binary.BigEndian.Uint32(e.stat[deviceOffset:]) == unverified
}

// AdoptIndex gives what the host may have in place of its index, which is empty if there is none
// and was written at a time: another's entries. It takes none of the other's stat data or caches,
// which describe other files and could be made to hide a change.
func AdoptIndex(other, host []byte, written time.Time) ([]byte, error) {
	ix, err := parseCheckedIndex(other)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLayout, err)
	}
	hosts, _ := parseCheckedIndex(host) // one that is damaged has no stat data to give
	ix.cacheTree = nil
	for i, e := range ix.entries {
		ix.entries[i] = withoutStat(e)
		for _, own := range hosts.named(e.name) {
			if sameEntry(e, own) && !own.isRacy(written) {
				ix.entries[i] = own
			}
		}
	}
	return ix.encode(), nil
}

// CheckIndex fails with ErrLayout if an index cannot be understood.
func CheckIndex(data []byte) error {
	if _, err := parseCheckedIndex(data); err != nil {
		return fmt.Errorf("%w: %w", ErrLayout, err)
	}
	return nil
}

func (e entry) isRacy(indexWritten time.Time) bool { return int64(e.mtime()) >= indexWritten.Unix() }

// RefreshIndex does what `git update-index --refresh` would, for the entries that have no stat
// data and those whose files are suspect. It is given the index and when that was written. It returns
// the new one and the time that its file must have, or nil if there is nothing to refresh.
func (r *Repo) RefreshIndex(host *tree.Tree, data []byte, written time.Time, suspect func(path string) bool) ([]byte, time.Time) {
	ix, err := parseCheckedIndex(JoinIndex(filepath.Join(r.GitDir, "index"), data, nil))
	if err != nil {
		return nil, written
	}
	// Whatever is written while the files are read must be racy.
	modified, refreshed := time.Unix(0, tree.Clock()), false
	filtered := r.filtered()
	for i, e := range ix.entries {
		path := tree.Join(r.WorkTree, string(e.name))
		if e.flags != 0 || e.extended != 0 || e.mtime() != 0 && !e.isRacy(written) && !suspect(path) {
			continue
		}
		stat, match := compareFile(host, path, e)
		// Only git can run a filter. A file that was written without its entry is simply modified.
		if match == differs && stat != nil && (e.mtime() == 0 || !suspect(path)) && filtered(string(e.name)) {
			match = sameOnceConverted
		}
		switch match {
		case differs:
			ix.entries[i] = withoutStat(e) // or a later time of the index could make it pass
			continue
		case sameOnceConverted:
			// Whether git converts the file is for git to say, so the entry is made racy.
			binary.BigEndian.PutUint32(stat[deviceOffset:], unverified)
			if fileTime := time.Unix(int64(binary.BigEndian.Uint32(stat[mtimeOffset:])), 0); fileTime.Before(modified) {
				modified = fileTime
			}
		}
		ix.entries[i].stat, refreshed = stat, refreshed || !bytes.Equal(stat, e.stat)
	}
	if !refreshed {
		return nil, written
	}
	if len(ix.cacheTree) == 0 { // without it, git status reads every tree of HEAD
		objects := NewObjects(r.CommonDir, StagedFiles{})
		defer objects.Close()
		ix.cacheTree = ix.buildTrees(func(id string, _ []byte) bool { return objects.has(id) })
	}
	return ix.encode(), modified
}

type fileMatch uint8

const (
	differs fileMatch = iota
	same
	sameOnceConverted // perhaps: by changing its line ends, or by a filter
)

// compareFile compares an entry with its file, and gives that file's stat data from before it was read.
func compareFile(host *tree.Tree, path string, e entry) ([]byte, fileMatch) {
	if !filepath.IsLocal(string(e.name)) || filepath.Clean(path) != path {
		return nil, differs
	}
	var stat unix.Stat_t
	dir, name, err := host.At(path)
	if err != nil || unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return nil, differs
	}
	// The mode stays the entry's, so git still notices another.
	mode := binary.BigEndian.Uint32(e.mode())
	var encoded []byte
	for _, field := range []uint32{
		uint32(stat.Ctim.Sec), uint32(stat.Ctim.Nsec), uint32(stat.Mtim.Sec), uint32(stat.Mtim.Nsec),
		uint32(stat.Dev), uint32(stat.Ino), mode, stat.Uid, stat.Gid, uint32(stat.Size),
	} {
		encoded = binary.BigEndian.AppendUint32(encoded, field)
	}
	switch mode & unix.S_IFMT {
	case unix.S_IFLNK:
		if target, err := host.Readlink(path); err == nil && e.names(strings.NewReader(target), int64(len(target))) {
			return encoded, same
		}
	case unix.S_IFREG:
		if file, _, err := host.OpenFile(path); err == nil {
			defer file.Close()
			return encoded, e.compareContents(io.NewSectionReader(file, 0, stat.Size))
		}
	}
	return nil, differs
}

func (e entry) compareContents(file *io.SectionReader) fileMatch {
	if e.names(io.NewSectionReader(file, 0, file.Size()), file.Size()) {
		return same
	} else if file.Size() > maxObject {
		return differs
	}
	data, _ := io.ReadAll(file) // a part of the file matches nothing
	if data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")); e.names(bytes.NewReader(data), int64(len(data))) {
		return sameOnceConverted
	}
	return differs
}

// names reports whether the entry's object is a blob with these contents.
func (e entry) names(contents io.Reader, size int64) bool {
	blob := newHash(len(e.id))
	fmt.Fprintf(blob, "blob %d\x00", size)
	_, err := io.Copy(blob, contents)
	return err == nil && bytes.Equal(blob.Sum(nil), e.id)
}

// OpenByGitDir opens the checkout that a git directory is for, if that says where it is.
func OpenByGitDir(gitDir string) (*Repo, error) {
	workTree := filepath.Dir(gitDir)
	config, _ := readFile(filepath.Join(gitDir, "config"), maxConfig, 0)
	var err error
	if link, linkErr := readLine(filepath.Join(gitDir, "gitdir")); linkErr == nil {
		workTree, err = resolve(gitDir, filepath.Dir(link))
	} else if configured := ConfigValue(config, "core.worktree"); configured != "" {
		workTree, err = resolve(gitDir, configured)
	}
	if err != nil {
		return nil, err
	}
	repo, err := Open(workTree)
	if err == nil && repo.GitDir != gitDir {
		return nil, fmt.Errorf("%s: %w", gitDir, ErrNoRepo)
	}
	return repo, err
}
