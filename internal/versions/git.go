package versions

import (
	"encoding/binary"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// Two of git's files are not compared or merged as bytes. An index is compared by its entries,
// because any `git status` rewrites it. Reftables are merged by their refs, in package gitmerge.

// MaxGitIndex is the size up to which a git index is compared by its entries.
const MaxGitIndex = 256 << 20

// IsGitIndex reports whether path is the index of a git repository.
func IsGitIndex(path string) bool {
	return strings.HasSuffix(path, "/index") && gitrepo.PartAt(path) == gitrepo.Index
}

// IsReftable reports whether path is a table of git's refs, or the list of those tables.
func IsReftable(path string) bool {
	part := gitrepo.PartAt(path)
	return part == gitrepo.Table || part == gitrepo.TableList
}

// WholeGitIndex returns data as it is, unless it is a split index. That keeps most of its entries
// in a shared file, which git replaces and expires as it likes, so a Version always has the two joined.
// The shared file is looked for on the host, and in files unless that is nil.
func WholeGitIndex(files tree.Contents, path string, data []byte) []byte {
	if !IsGitIndex(path) {
		return data
	}
	if files == nil {
		return gitrepo.JoinIndex(path, data, nil)
	}
	return gitrepo.JoinIndex(path, data, func(shared string) ([]byte, error) { return tree.ReadFile(files, shared, MaxGitIndex) })
}

func gitIndexHash(path string, data []byte) uint64 {
	if !IsGitIndex(path) {
		return 0
	}
	digest, err := gitrepo.IndexDigest(WholeGitIndex(nil, path, data))
	if err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(digest[:])
}
