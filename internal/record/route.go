package record

import (
	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/workspace"
)

// route is where the policy sends a staged change.
type route uint8

const (
	nowhere  route = iota // scratch, or not the sandbox's to change
	toLedger              // for review
	toHost                // passthrough
)

// chooseRoute also gives change its Class and Risk.
func chooseRoute(w *workspace.Workspace, change *ledger.Track, staged, onHost tree.Stat) route {
	earlier := w.Ledger.Tracks[change.Path]
	target := policy.Target{Path: change.Path, Dir: staged.Type == tree.Dir}
	if versions.Outline(staged).Type == tree.Absent {
		target.Dir = onHost.Type == tree.Dir
	}
	// The ledger has a split git index whole, and so needs none of the shared files that the sandbox makes for it.
	if staged.Type == tree.File && onHost.Type == tree.Absent && earlier == nil && gitrepo.IsSharedIndex(change.Path) && w.Manifest.Get(change.Path) == nil {
		return nowhere
	}
	switch verdict := w.Policy.Decide(policy.OpWrite, target); verdict.Verb {
	case policy.VerbDeny, policy.VerbProtect:
		// The rule guards the host's file. A file that is made inside is staged, and never replaces the host's.
		change.Risk = ledger.GuardedRisk + verdict.Rule
		if onHost.Type != tree.Absent && earlier == nil {
			return nowhere
		}
		if !tree.Within(change.Path, w.Policy.Root) {
			change.Class = ledger.Outside
		}
		return toLedger
	case policy.VerbStage:
		change.Class = ledger.Outside
	case policy.VerbReadWrite, policy.VerbModify, policy.VerbPassthrough:
		switch {
		case verdict.Decision != policy.Allowed:
		case earlier.Pending(): // a change that builds on a pending version would take that to the host unreviewed
			change.Class = earlier.Class
		case verdict.Verb == policy.VerbModify && onHost.Type == tree.Absent:
			// The kernel cannot stop the creation of a file under a modify rule with a wildcard, so new files go to review.
		default:
			return toHost
		}
	default:
		if earlier == nil {
			return nowhere
		}
		// What an earlier policy staged stays under review.
		change.Class, change.Risk = earlier.Class, earlier.Risk
		return toLedger
	}
	change.Risk = w.Policy.Risk(target)
	if change.Risk == "" && staged.Type == tree.Symlink { // it may stand for a directory
		change.Risk = w.Policy.Risk(policy.Target{Path: change.Path, Dir: true})
	}
	return toLedger
}
