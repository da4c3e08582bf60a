package gitrepo

// Drift says what the user has done to the checkout since an earlier State,
// such as "switched from main to fix" or "pulled main". It is "" if they did
// nothing, or only committed and amended on the same branch.
func (r *Repo) Drift(since State) string {
	if since.Head == "" && since.Commit == "" && since.Reftable == "" {
		return "" // there was no repository to drift from
	}
	now, err := r.State()
	switch {
	case err != nil:
		return "left the repository unreadable"
	case since.Reftable != "" && since.Reftable == r.tablesDigest(now):
		return ""
	case since.Reftable != "":
		return "changed the repository's refs"
	case now.Head != since.Head:
		return "switched from " + checkedOut(since.Head, since.Commit) + " to " + checkedOut(now.Head, now.Commit)
	case now.Commit == since.Commit:
		return ""
	}
	verb := movedBy(r.reflog(now, now.Head), since.Commit, now.Commit)
	switch {
	case verb == "":
		return ""
	case now.Head == "":
		return verb + " the detached HEAD"
	}
	return verb + " " + checkedOut(now.Head, now.Commit)
}

// movedBy follows a reflog back from one commit to another, and returns the
// verb for the earliest move between them that was no plain commit. It goes by
// object IDs, not offsets, because git gc shortens reflogs.
func movedBy(reflog []byte, from, to string) string {
	verb := ""
	for m := range movesOf(reflog) {
		if m.to != to {
			break
		}
		if m.verb() != "" && m.from != to {
			verb = m.verb()
		}
		if to = m.from; to == from {
			return verb
		}
	}
	return "moved"
}
