package gitrepo

// Drift says what the user has done to the checkout since an earlier State,
// such as "switched from main to fix" or "pulled main". It is "" if they did
// nothing, or only committed and amended on the same branch.
func (r *Repo) Drift(since State) string {
	if since.isEmpty() {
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
	verb, drifted := driftVerb(r.reflog(now, now.Head), since.Commit, now.Commit)
	switch {
	case !drifted:
		return ""
	case now.Head == "":
		return verb + " the detached HEAD"
	}
	return verb + " " + checkedOut(now.Head, now.Commit)
}

// driftVerb follows a reflog back from one commit to another, and returns the verb for the earliest move between
// them that was not a plain commit. drifted is false if there was no such move. It goes by object IDs, not
// offsets, because git gc shortens reflogs.
func driftVerb(reflog []byte, from, to string) (verb string, drifted bool) {
	for m := range reflogEntries(reflog) {
		if m.to != to {
			break
		}
		if !m.isPlainCommit() && m.from != to {
			verb, drifted = m.verb(), true
		}
		to = m.from
		if to == from {
			return verb, drifted
		}
	}
	return "moved", true
}
