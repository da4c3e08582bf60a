package keeper

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seccomp"
	"github.com/escrow/escrow/internal/tree"
)

// An overlay gives a new link to a host file another inode than the old name has. Programs then
// take the two for different files, and `cp f g` empties both. A staged copy has no such trouble.

// link sees to it that the new name will be the same file as the source.
func (t *trapper) link(call *seccomp.Call, source sandbox.Place) {
	if !t.stages(source) || t.overlay.OwnsInode(source.Path) {
		return
	}
	// git has noted the source's inode by now, and stops if the link has another. Across file systems it copies instead.
	if t.callers.find(t.keeper, call.PID).name == "git" {
		call.Refuse(unix.EXDEV)
		return
	}
	if t.served == nil { // a View copies the source itself
		t.giveOwnInode(source.Path)
	}
}

func (k *keeper) giveOwnInode(path string) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	switch {
	case k.steps.finished:
	case k.served != nil:
		_ = k.served.Stage(path) // or else the link fails too
	default:
		defer k.writes.pause("")()
		_ = k.overlay.GiveOwnInode(path) // or else the link is made as the overlay makes it
	}
}

// beforeGit stages the objects of a repository that is about to be cloned with --local, which forbids copying them.
func (t *trapper) beforeGit(thread int, argv []string) {
	if t.overlay == nil || !slices.Contains(argv, "clone") || !slices.Contains(argv, "--local") && !slices.Contains(argv, "-l") {
		return
	}
	view := t.workspace.Stage.View().ForkView()
	defer view.Forget()
	var stage func(path string)
	stage = func(path string) {
		if stat, _ := view.Stat(path); stat.Type == tree.File && t.stages(sandbox.Place{Path: path}) && !t.overlay.OwnsInode(path) {
			t.noteAdopted(path)
			t.giveOwnInode(path)
		}
		names, _ := view.Names(path) // a file has none
		for _, name := range names {
			stage(tree.Join(path, name))
		}
	}
	for _, arg := range argv[1:] {
		for _, objects := range []string{arg + "/.git/objects", arg + "/objects"} {
			if place, ok := t.sandbox.Resolve(thread, seccomp.Path{DirFD: unix.AT_FDCWD, Name: objects}); ok && place.Type == tree.Dir {
				stage(place.Path)
			}
		}
	}
}
