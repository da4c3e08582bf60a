package history

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/textdiff"
	"github.com/escrow/escrow/internal/tree"
)

// route is where the policy sends a staged change.
type route uint8

const (
	ignored  route = iota // scratch, or not the sandbox's to change
	toLedger              // for review
	toHost                // passthrough
)

// GuardedRisk begins the Risk of a file that was made inside under a denied or protected name.
const GuardedRisk = "matches "

// A step this small keeps the files that it deletes, so that the host may touch them without a conflict.
const smallStep = 1000

// observer reads sightings on one goroutine. It changes nothing but them and the Store.
type observer struct {
	*Recorder
	Recording
	staged, host *tree.Tree
	started      int64
	small        bool

	newDir  string    // the topmost path that the host lacks above the last sighting
	nearest tree.Stat // the host's directory above that
}

func (r *Recorder) observer(how Recording, started int64, size int) *observer {
	return &observer{Recorder: r, Recording: how, staged: r.Stage.Files().Fork(), host: r.Host.Fork(), started: started, small: size <= smallStep}
}

func (o *observer) forget() {
	o.staged.Forget()
	o.host.Forget()
}

// statOnHost spares the look at what lies in a new directory, as most of a large step does.
func (o *observer) statOnHost(target string) (tree.Stat, error) {
	if o.newDir != "" && tree.Within(target, o.newDir) {
		return tree.Stat{}, nil
	}
	stat, err := o.host.Stat(target)
	if o.newDir = ""; err != nil || stat.Type != tree.Absent {
		return stat, err
	}
	for path := target; ; path = tree.Parent(path) {
		if o.nearest, _ = o.host.Stat(tree.Parent(path)); o.nearest.Type == tree.Dir || path == "/" {
			o.newDir = path
			return stat, nil
		}
	}
}

func (o *observer) observe(s *sighting) error {
	onHost, err := o.statOnHost(s.path)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	template := Track{Path: s.path}
	if s.route = o.classify(&template, s.stat, onHost); s.route == ignored {
		s.guarded = template.Risk != ""
		return nil
	}
	err = o.compare(s, template, onHost)
	if tree.Missing(err) {
		// It is being replaced right now; the next recording sees the outcome.
		s.route, s.change, s.vanished = ignored, nil, true
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	return nil
}

func (o *observer) classify(track *Track, staged, onHost tree.Stat) route {
	target := policy.Target{Path: track.Path, Dir: staged.Type == tree.Dir}
	if Outline(staged).Type == tree.Absent {
		target.Dir = onHost.Type == tree.Dir
	}
	if o.isOwnSharedIndex(track.Path, staged, onHost) {
		return ignored
	}
	verdict := o.Policy.Decide(policy.OpWrite, target)
	switch verdict.Verb {
	case policy.VerbDeny, policy.VerbProtect:
		// The rule guards the host's file. One made inside is staged, and never replaces it.
		track.Risk = GuardedRisk + verdict.Rule
		if onHost.Type != tree.Absent && o.Ledger.Tracks[track.Path] == nil {
			return ignored
		}
		if !tree.Within(track.Path, o.Policy.Root) {
			track.Class = Outside
		}
		return toLedger
	case policy.VerbStage:
		track.Class = Outside
	case policy.VerbReadWrite, policy.VerbModify, policy.VerbPassthrough:
		// What builds on a pending version would carry it to the host.
		if earlier := o.Ledger.Tracks[track.Path]; verdict.Decision == policy.Allowed && earlier.Differs() {
			track.Class = earlier.Class
			break
		}
		// No wall keeps a new name from a modify rule with a wildcard.
		if verdict.Decision == policy.Allowed && (verdict.Verb != policy.VerbModify || onHost.Type != tree.Absent) {
			return toHost
		}
	default:
		// What an earlier policy staged stays under review.
		if earlier := o.Ledger.Tracks[track.Path]; earlier != nil {
			track.Class, track.Risk = earlier.Class, earlier.Risk
			return toLedger
		}
		return ignored
	}
	if track.Risk = o.Policy.Risk(target); track.Risk == "" && staged.Type == tree.Symlink {
		track.Risk = o.Policy.Risk(policy.Target{Path: track.Path, Dir: true})
	}
	return toLedger
}

// compare settles what the stage now holds at a path, and whether that is a change.
func (o *observer) compare(s *sighting, change Track, onHost tree.Stat) (err error) {
	entry, track := o.index.entries[s.path], o.Ledger.Tracks[s.path]
	write := o.Write(s.path, entry != nil && s.stat.Type == tree.File && entry.staged.Inode == s.stat.Inode)
	if onHost.Type == tree.Absent && !track.Differs() && o.replacesHolder(s, entry) {
		entry = nil
	}
	var unchanged []Base // a version equal to one of these is no change
	if track.Differs() {
		unchanged = append(unchanged, Base{Version: track.Head()})
	}
	if entry != nil && (!track.Differs() || !o.Recovering) {
		unchanged = append(unchanged, entry.Base)
	}
	seen, hosts := Outline(s.stat), Base{Version: Outline(onHost), Stamp: onHost.Stamp}
	link := o.linkForHost(s)
	if link != nil {
		seen.Size, seen.Digest = int64(len(link)), digestOf(link)
	}
	if !track.Differs() {
		if seen.HasContents() && seen.CouldEqual(hosts.Version, s.path) && (entry == nil || entry.Stamp != onHost.Stamp || entry.Digest == Digest{}) {
			if read, err := Read(o.host, s.path, onHost); err == nil {
				hosts.Version = read
			}
		}
		unchanged = append(unchanged, hosts)
		if earlier, ok := o.earlierIndex(s.path, onHost); ok && entry == nil {
			hosts, write.Found = earlier, nil
			unchanged = append(unchanged, earlier)
		} else if ok && !entry.Kept() && earlier.Equal(entry.Version) {
			entry.Base = earlier
		}
	}
	if !track.Differs() && entry == nil {
		if original, ok, err := o.unchangedCopy(s, onHost, write); err != nil {
			return err
		} else if ok {
			unchanged = append(unchanged, original)
		}
		changed := o.contentsTime(s.path, onHost)
		if write.Found != nil && write.Found.Stamp != onHost.Stamp {
			changed = write.Found.Stamp.StatusChange
		}
		if changed >= o.Mounted && o.overlay != nil && seen.Type != tree.Dir && !isGitIndex(s.path) {
			s.hostTime = changed
		}
	}
	if s.held.Base, seen, err = o.match(s, seen, link, unchanged); err != nil {
		return err
	}
	s.held.scan = o.scans
	if seen.Type != tree.Absent {
		s.held.staged, s.held.racy, s.held.early = s.stat.Stamp, s.stat.StatusChange >= o.started, !o.Final
	} else {
		s.held.hides = true
	}
	if s.held.Equal(seen) {
		return nil
	}
	s.held.Base = Base{Version: seen}
	change.Links = []Link{{Version: seen}}
	s.change = &change
	o.chooseBase(s, entry, hosts, onHost, write)
	s.contested = change.Base.Type == tree.File && change.Base.Stamp != onHost.Stamp
	s.sawHost = s.contested && onHost.Type == tree.File && onHost.StatusChange < write.Fresh
	if s.route == toLedger {
		return o.keepBase(&change, seen, onHost)
	}
	return nil
}

// chooseBase gives a sighting's change its base. hosts is the host's present version.
func (o *observer) chooseBase(s *sighting, entry *held, hosts Base, onHost tree.Stat, write Write) {
	change, track := s.change, o.Ledger.Tracks[s.path]
	switch {
	case track.Differs():
	case entry != nil:
		change.Base = o.baseOf(o.host, s.path, entry)
	default:
		change.Base = o.firstBase(s, hosts, onHost, write)
	}
	unsure := change.Base.Unsure || o.droppedBases[s.path].Unsure
	// After a kill an entry may be older than the track, and says nothing of the host.
	outdated := o.Recovering && entry != nil
	switch {
	case track == nil:
	case track.Differs() && track.Head().Type == tree.Absent && onHost.Type == tree.Absent:
		s.restarts = true // both sides removed it, so whatever the sandbox puts there is new
	case !track.Differs() && s.route == toLedger && !outdated && o.movedOn(track, &change.Base, onHost):
		s.restarts = true
	default:
		change.Base = track.Base
		change.Links[0].Clashes = unsure && onHost.Stamp != track.Base.Stamp && !change.Head().Equal(track.Base.Version)
	}
	if s.route != toLedger {
		return
	}
	former, behind := o.formerBases.behind(s.path, write)
	s.missedEditTo = former.movedFrom
	if entry == nil && behind && !former.Unsure {
		change.Base.Unsure = false // the view's history knows what the host's times could not tell
	}
	if behind {
		former = o.newestRead(change, former)
	}
	switch moved := o.moveBaseBack(change, entry, former.Base, behind); {
	case moved && s.restarts && change.Base.Unsure:
		s.restarts, change.Base, change.Links[0].Clashes = false, track.Base, true
	case moved && track.Differs() && !change.Base.Unsure && !change.Base.Equal(track.Base.Version):
		// The host's edit is taken out of the earlier steps' versions again. Otherwise, once
		// one of those is committed, this write would seem to remove the edit on purpose.
		s.restarts = true
	}
}

// match returns the candidate that the stage's entry equals, and the entry's
// version. Contents are stored only if they are new. link, unless nil, stands for them.
func (o *observer) match(s *sighting, seen Version, link []byte, candidates []Base) (_ Base, _ Version, err error) {
	for _, candidate := range candidates {
		if seen.HasContents() && seen.Digest == (Digest{}) && seen.CouldEqual(candidate.Version, s.path) {
			if seen, err = Read(o.staged, s.path, s.stat); err != nil {
				return Base{}, seen, err
			}
		}
		if seen.Equal(candidate.Version) {
			return candidate, seen, nil
		}
	}
	none := Base{Version: Version{Type: tree.Special}}
	for _, candidate := range candidates {
		if seen.SameContents(candidate.Version) && candidate.Kept() {
			candidate.Mode, candidate.Modified = seen.Mode, seen.Modified
			return none, candidate.Version, nil
		}
	}
	switch {
	case s.route == toHost:
		seen, err = Read(o.staged, s.path, s.stat)
	case link != nil:
		seen, err = o.Ledger.Store.keepBytes(seen, s.path, link)
	default:
		seen, err = o.Ledger.Store.Keep(o.staged, s.path, s.stat)
	}
	return none, seen, err
}

// earlierIndex gives the project's git index as the sandbox found it, if the
// host has replaced it since, as any editor's `git status` does.
func (o *observer) earlierIndex(path string, onHost tree.Stat) (Base, bool) {
	if o.Index == nil || o.Index.Name() != path {
		return Base{}, false
	}
	stat, err := tree.StatOpen(int(o.Index.Fd()))
	if err != nil || stat.Inode == onHost.Inode || stat.Size > LargestIndex {
		return Base{}, false
	}
	data := make([]byte, stat.Size)
	if _, err := o.Index.ReadAt(data, 0); err != nil {
		return Base{}, false
	}
	version, err := o.Ledger.Store.KeepBytes(path, stat.Mode, wholeIndex(o.staged, path, data))
	return Base{Version: version}, err == nil
}

// keepBase stores the host's version while the host still has it, for a later merge.
func (o *observer) keepBase(change *Track, seen Version, onHost tree.Stat) error {
	base := &change.Base
	if base.Kept() {
		return nil
	} else if base.Stamp != onHost.Stamp {
		return o.keepFormer(change)
	}
	mergeable := seen.HasContents() && (onHost.Size <= textdiff.MaxText || isGitIndex(change.Path))
	cheap := holdsRefs(change.Path) || o.small && onHost.Size <= tree.ChunkSize
	if !mergeable && !cheap {
		return nil
	}
	kept, err := o.Ledger.Store.Keep(o.host, change.Path, onHost)
	if unreadable(err) {
		return nil
	}
	if after, _ := o.host.Stat(change.Path); err == nil && after.Stamp == onHost.Stamp {
		base.Version = kept
	}
	return err
}

// keepFormer stores a base that the host no longer has, if it can still be found.
func (o *observer) keepFormer(change *Track) (err error) {
	data, ok := o.recent.get(change.Base.Digest)
	if !ok {
		return o.keepBeginning(change)
	}
	change.Base.Version, err = o.Ledger.Store.keepBytes(change.Base.Version, change.Path, data)
	return err
}
