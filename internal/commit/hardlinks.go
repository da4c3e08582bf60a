package commit

import (
	"github.com/escrow/escrow/internal/commit/journal"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

// hardLink says that a write is one more name for a file: for one that an earlier write makes, or for the host's own.
type hardLink struct {
	first *write
	// Without first, these are the host's file.
	path   string
	onHost tree.Stat
}

// joinHardLinks makes one file of the writes that are one in the sandbox. A path that the host would run or obey
// stays a file of its own, and so do the project's and others: whoever wrote to one name would change the other.
func (p *Plan) joinHardLinks() {
	type file struct {
		sameAs string
		digest store.Digest
		mode   uint16
		class  ledger.Class
	}
	links, written := map[file]*hardLink{}, map[string]*write{}
	for _, w := range p.writes {
		if w.after.SameAs != "" || w.host.Type == tree.File {
			written[w.path] = w
		}
	}
	for _, w := range p.writes {
		if w.after.SameAs == "" || w.track == nil || w.onlyMode() || p.review.Risk(w.track, w.after) != "" {
			continue
		}
		key := file{w.after.SameAs, w.after.Digest, w.after.Mode, w.track.Class}
		if links[key] == nil {
			links[key] = p.linkToHost(w, written[key.sameAs])
		}
		if w.link = links[key]; w.link == nil {
			links[key] = &hardLink{first: w}
		}
	}
}

// linkToHost returns a link to the host's file of which w is a new name, or nil. own is that file's write, if it has one.
func (p *Plan) linkToHost(w, own *write) *hardLink {
	r, target := p.review, policy.Target{Path: w.after.SameAs}
	onHost, _ := r.Host.Stat(target.Path)
	version, err := versions.Read(r.Host, target.Path, onHost)
	if own != nil {
		version.Mode = own.after.Mode
	}
	if err != nil || own != nil && !own.onlyMode() || !version.Equal(w.after) ||
		r.Policy.Decide(policy.OpWrite, target).Verb != r.Policy.Decide(policy.OpWrite, policy.Target{Path: w.path}).Verb ||
		r.Risk(&ledger.Track{Path: target.Path, Risk: r.Policy.Risk(target)}, version) != "" {
		return nil
	}
	return &hardLink{path: target.Path, onHost: onHost}
}

// buildLinks follows the building of all else. Where the host refuses a link, as between file systems, the file is copied.
func buildLinks(store *versions.Store, host *tree.Tree, built []placed) error {
	at := map[*write]string{}
	for _, b := range built {
		if b.after.SameAs != "" {
			at[b.write] = b.at
		}
	}
	for _, b := range built {
		if b.link == nil || b.link.make(host, at, b.at) {
			continue
		}
		if err := b.create(store, host); err != nil {
			return b.explain(err)
		}
	}
	return nil
}

func (l *hardLink) make(host *tree.Tree, built map[*write]string, at string) bool {
	if l.first != nil {
		return host.Link(built[l.first], at) == nil
	} else if host.Link(l.path, at) != nil {
		return false
	}
	// The user may have saved the file since it was read.
	if linked, _ := host.Stat(at); journal.SameFile(linked, l.onHost) {
		return true
	}
	_ = host.Remove(at) // if it stays, making the copy fails and says so
	return false
}
