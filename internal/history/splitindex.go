package history

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// A split git index keeps most of its entries in a shared file, which git replaces and expires as it likes.
// The history holds such an index whole, so it needs no shared file, and records none that the sandbox makes.

// wholeIndex joins data, if it is a split index, with its shared file on the host or in files, which may be nil.
func wholeIndex(files *tree.Tree, path string, data []byte) []byte {
	if !isGitIndex(path) {
		return data
	} else if files == nil {
		return gitrepo.JoinIndex(path, data, nil)
	}
	return gitrepo.JoinIndex(path, data, func(shared string) ([]byte, error) { return readSmall(files, shared, LargestIndex) })
}

// isOwnSharedIndex reports whether the stage has a shared file at path that the host never had.
func (r *Recorder) isOwnSharedIndex(path string, staged, onHost tree.Stat) bool {
	return staged.Type == tree.File && onHost.Type == tree.Absent && gitrepo.IsSharedIndex(path) &&
		r.index.entries[path] == nil && r.Ledger.Tracks[path] == nil
}

// withoutExpiries drops the deletions of shared files whose index stays. The stage
// then gets the host's back, which it needs once it has the host's index again.
func (r *Recorder) withoutExpiries(changed []*Track) []*Track {
	expiries := map[*Track]bool{}
	for _, change := range changed {
		if change.Head().Type == tree.Absent && r.Ledger.Tracks[change.Path] == nil && gitrepo.IsSharedIndex(change.Path) {
			index, _ := r.Stage.Stat(tree.Join(tree.Parent(change.Path), "index"))
			expiries[change] = index.Type == tree.File
		}
	}
	return slices.DeleteFunc(changed, func(change *Track) bool { return expiries[change] })
}

// replaceSplitIndexes has the stage's split indexes written again where the host has written its own. The entries
// may be the same, but the host may have expired the shared file.
func (r *Recorder) replaceSplitIndexes(chosen func(path string) bool) error {
	if err := r.loadIndex(); err != nil {
		return err
	}
	var replaced []string
	for path, entry := range r.index.entries {
		if !strings.HasSuffix(path, "/index") || entry.meaning == 0 || !chosen(path) {
			continue
		}
		onHost, _ := r.Host.Stat(path)
		staged, _ := r.Stage.Stat(path)
		if onHost.Stamp == entry.Stamp || !entry.describes(staged) {
			continue
		}
		if data, err := readSmall(r.Stage.Files(), path, LargestIndex); err == nil && gitrepo.IsSplitIndex(data) {
			entry.meaning, entry.Digest, r.index.dirty = 0, digestOf(data), true
			replaced = append(replaced, path)
		}
	}
	return r.showIfLive(replaced)
}
