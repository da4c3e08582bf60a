package record

import (
	"os"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/viewlog"
)

// Write is what the keeper's traps know of the sandbox's unrecorded writes to one path.
// With only its times set, it assumes nothing.
type Write struct {
	// Since is the earliest moment at which a writer could have read the path.
	Since int64
	// Fresh is when, before that moment, the sandbox's view was last known to match the host.
	Fresh int64
	// Renamed says that the sandbox moved something to the path, or to a directory above it.
	Renamed bool
	// Untouched says that no call of the sandbox's has named the path.
	Untouched bool
	// KeptMode says that the sandbox has not set the path's mode.
	KeptMode bool
	// KeptContents says that the sandbox has only added to the file, moved it or set its attributes.
	KeptContents bool
	// ByCommand says that something other than an agent's own process may have overwritten or removed the path.
	ByCommand bool
	// ByAgent says that a file of logins is known to have been written by the agent itself, and by nothing else.
	ByAgent bool
	// ByGit says that git has replaced or removed a file with a stand-in's name.
	ByGit bool
	// Found is the host's file as an overlay showed it just before the first write, or nil.
	Found *ledger.Base
}

// BeforeWrite is called just before the sandbox first writes to path, and may overlap any other method.
// It remembers the host's version that the sandbox sees there, and returns what Write.Found is to be.
func (r *Recorder) BeforeWrite(path string, fresh int64) *ledger.Base {
	w := r.Workspace
	w.Stacks.Remember(path)
	host, view, files := w.Host.Fork(), w.Stage.View().ForkView(), w.Stage.Files().Fork()
	defer host.Forget()
	defer view.Forget()
	defer files.Forget()
	onHost, _ := host.Stat(path)
	staged, _ := files.Stat(path)
	looksLikeHosts := versions.Outline(staged) == versions.Outline(onHost)
	if staged.Type == tree.Dir && looksLikeHosts {
		return &ledger.Base{Version: versions.Outline(onHost), Stamp: onHost.Stamp} // it was copied up for what is in it
	}
	if staged.Type != tree.Absent {
		// The staged file may be a copy of the host's present file, or of the one that the host has only just replaced.
		if onHost.Type == tree.File && (looksLikeHosts || onHost.StatusChange >= fresh) {
			w.Views.Contents.Read(files, path, staged)
		}
		return nil
	}
	seen, _ := view.Stat(path)
	if versions.Outline(seen).Type == tree.Absent {
		return nil
	}
	if versions.Outline(seen) == versions.Outline(onHost) {
		seen = onHost // an overlay may number its inodes otherwise
	}
	found := &ledger.Base{Version: w.Views.Contents.Read(view, path, seen), Stamp: seen.Stamp}
	if seen.StatusChange == onHost.StatusChange && w.Judge.Concerns(path, onHost.Type) {
		found.Stamp = onHost.Stamp // a stand-in has a size of its own
	}
	return found
}

// RememberGitIndex is called before the view moves on from a git index, which is open as file. A git that is running may have read it.
func (r *Recorder) RememberGitIndex(file *os.File) {
	w, path := r.Workspace, file.Name()
	stat, err := tree.StatOpen(int(file.Fd()))
	onHost, _ := w.Host.Stat(path)
	if err != nil || stat.Inode == onHost.Inode || w.Manifest.Get(path) != nil {
		return
	}
	if data, err := tree.ReadInto(nil, file, versions.MaxGitIndex); err == nil {
		version := versions.Outline(stat).WithContents(path, data)
		w.Views.Contents.Add(version.Digest, data)
		w.Views.AddFormer(path, viewlog.Former{Base: ledger.Base{Version: version}})
	}
}
