package review

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

var errTooLarge = errors.New("too large to compare")

// Open streams a version of a track's path. A base that was not kept is read from the host.
func (r *Review) Open(track *ledger.Track, version versions.Version) (io.ReadCloser, error) {
	if version.IsStored() {
		return r.Ledger.Contents.Open(version)
	}
	if version.Type == tree.Symlink {
		target, err := r.Host.Readlink(track.Path)
		return io.NopCloser(strings.NewReader(target)), err
	}
	file, _, err := r.Host.OpenFile(track.Path)
	return file, err
}

// Contents is Open for versions that are small enough to compare.
func (r *Review) Contents(track *ledger.Track, version versions.Version) ([]byte, error) {
	if version.Size > textdiff.MaxText {
		return nil, errTooLarge
	}
	if version.IsStored() {
		return r.Ledger.Contents.Bytes(version)
	}
	contents, err := r.Open(track, version)
	if err != nil {
		return nil, err
	}
	defer contents.Close()
	return io.ReadAll(io.LimitReader(contents, textdiff.MaxText))
}

// Lines counts the lines that a change adds and removes, if it is to text.
func (r *Review) Lines(change *Change) (added, removed int, isText bool) {
	if change.track == nil || !change.Old.HasContents() && !change.New.HasContents() {
		return 0, 0, false
	}
	old, oldErr := r.Contents(change.source, change.Old)
	now, err := r.Contents(change.track, change.New)
	if oldErr != nil || err != nil || !textdiff.IsText(old) || !textdiff.IsText(now) {
		return 0, 0, false
	}
	added, removed = textdiff.Count(old, now)
	return added, removed, true
}

// Huge reports whether a change is to the contents of a file that is too large to compare.
func (c *Change) Huge() bool {
	return max(c.Old.Size, c.New.Size) > textdiff.MaxText && !c.Old.SameContents(c.New)
}

// Patch writes a change as git apply takes it, with paths relative to the
// project. Without binary, binary and huge files are summarised. Directories,
// FIFOs and a repository's internals have no patch.
func (r *Review) Patch(w io.Writer, change *Change, binary bool) error {
	if change.track == nil {
		return nil
	}
	file := textdiff.File{Old: r.side(change.source, change.Old), New: r.side(change.track, change.New), Binary: binary}
	if !change.Old.IsStored() && change.Old.SameContents(change.New) {
		file.Old.Open = file.New.Open
	} else if !change.Old.IsStored() {
		// The base is gone if the host has moved on; what a commit would replace is the next best.
		stat, _ := r.Host.Stat(change.source.Path)
		file.Old = r.side(change.source, versions.Outline(stat))
	}
	if file.Old.Path == "" && file.New.Path == "" {
		return nil
	}
	if err := textdiff.WritePatch(w, file); err != nil {
		return fmt.Errorf("%s: %w", r.Display(change.Path), err)
	}
	return nil
}

// PatchHost writes the patch from the host's present file to a version, or to data in its place if that is not nil.
func (r *Review) PatchHost(w io.Writer, track *ledger.Track, version versions.Version, data []byte) error {
	stat, _ := r.Host.Stat(track.Path)
	file := textdiff.File{Old: r.side(track, versions.Outline(stat)), New: r.side(track, version)}
	if track.StandIn != "" { // a patch shows no secret
		file.Old, data = r.side(track, track.Base.Version), nil
	}
	if data != nil {
		file.New.Size, file.New.Open = int64(len(data)), func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	}
	if file.Old.Path == "" && file.New.Path == "" {
		return nil
	}
	return textdiff.WritePatch(w, file)
}

func (r *Review) side(track *ledger.Track, version versions.Version) textdiff.Side {
	if !version.HasContents() {
		return textdiff.Side{}
	}
	side := textdiff.Side{Mode: 0o100644, Size: version.Size, Open: func() (io.ReadCloser, error) { return r.Open(track, version) }}
	side.Path, _ = filepath.Rel(r.Root, track.Path)
	if version.Type == tree.Symlink {
		side.Mode = 0o120000
	} else if version.Mode&0o100 != 0 {
		side.Mode = 0o100755
	}
	return side
}

// OpenStaged streams the file or link that the sandbox saw at path after a step.
func (r *Review) OpenStaged(path string, step int) (io.ReadCloser, error) {
	track := r.Ledger.Tracks[path]
	if track == nil {
		// Scratch files have no history, only their present.
		if step == Latest {
			if file, _, err := r.Staged.OpenFile(path); err == nil {
				return file, nil
			}
		}
		return nil, NothingThere(path)
	}
	switch version := track.At(step); {
	case version.Type == tree.Absent:
		return nil, fmt.Errorf("%s does not exist in the sandbox at that point", path)
	case !version.HasContents():
		return nil, fmt.Errorf("%s is not a file or a link", path)
	default:
		if stat, _ := r.Host.Stat(path); !version.IsStored() && stat.Stamp != track.Base.Stamp {
			return nil, fmt.Errorf("%s was the host's own at that point, and the host has changed it since", path)
		}
		return r.Open(track, version)
	}
}
