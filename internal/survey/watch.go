package survey

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

const (
	// maxChanges is how many changed paths are recorded before the changes count as lost.
	maxChanges = 10_000
	// batchPause lets a burst of events gather.
	batchPause = 2 * time.Millisecond
	// checkoutPause gives git time to write its index after it writes a tracked
	// file. Only then is the file compared with the index.
	checkoutPause = 60 * time.Millisecond
	pollInterval  = 80 * time.Millisecond
)

// Watcher keeps a policy's denies enforced while the host's files change.
type Watcher struct {
	policy     *policy.Policy
	classifier *classifier
	extraDirs  []string
	onDenied   func([]plan.Mount)
	protected  map[string]bool // at launch

	wake chan struct{}
	news chan struct{}
	stop chan struct{}
	done sync.WaitGroup

	mutex         sync.Mutex
	notifier      *notifier // nil once polling
	degraded      error
	watchedNames  watchedNames
	named         *surveyor            // what the rules name outright
	grants        []ruleMatch          // what `**` grants matched
	pendingMounts []plan.Mount         // to be handed to onDenied
	exempt        map[string]bool      // files that were exempt when last examined
	hidden        map[string]bool      // every path that a deny has matched, exempt or not
	deferred      map[string]time.Time // when to examine the files that wait for checkoutPause
	changed       map[string]Change
	lost          bool             // changed is incomplete
	changeTimes   map[string]int64 // of each directory, as the last rescan found it
}

// Watch reports to onDenied the Mask, Protect and Pin mounts that p calls for:
// first all of them, then those for what the host creates, replaces or moves
// in. Calls come from one goroutine, parents first, and may repeat a mount.
// p should be the Policy of a Findings. Changes in extraDirs, but not below
// them, are added to what Changed returns.
//
// A file that is protected only for being risky is reported only if the Plan's
// mounts, given as mounted, protect it: a new one may be the sandbox's own, half written.
func Watch(p *policy.Policy, extraDirs []string, onDenied func([]plan.Mount), mounted ...plan.Mount) *Watcher {
	unexempted := p.WithFindings(nil, p.Linked)
	w := &Watcher{
		policy: unexempted, classifier: newClassifier(unexempted), extraDirs: extraDirs, onDenied: onDenied,
		wake: make(chan struct{}, 1), news: make(chan struct{}, 1), stop: make(chan struct{}),
		deferred: map[string]time.Time{}, changed: map[string]Change{}, exempt: map[string]bool{}, protected: map[string]bool{},
		hidden: map[string]bool{},
	}
	for _, path := range p.Exempt {
		w.exempt[path] = true
	}
	for _, m := range mounted {
		if m.Kind == plan.Protect {
			w.protected[m.Path] = true
		}
	}
	var err error
	w.notifier, err = newNotifier()
	if err != nil {
		w.fallBackToPolling(err)
	} else {
		events := w.notifier
		w.rescan()
		w.done.Go(func() { w.listen(events) })
	}
	w.done.Go(w.deliver)
	w.wakeUp()
	return w
}

// Changed returns what the host has done since the last call. A directory that
// arrived or left stands for all that is below it. When the changes are not all
// known, as on the first call, lost is true.
func (w *Watcher) Changed() (changes map[string]Change, lost bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.drain()
	changes, lost = w.changed, w.lost || w.degraded != nil
	w.changed, w.lost = map[string]Change{}, false
	return changes, lost
}

// DirsChangedUnseen returns the directories that changed after a moment, but before their watches were placed.
// It then forgets them, so a second call returns nothing until the Watcher has had to scan again.
func (w *Watcher) DirsChangedUnseen(moment int64) (dirs []string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for dir, changed := range w.changeTimes {
		if changed >= moment {
			dirs = append(dirs, dir)
		}
	}
	w.changeTimes = nil
	return dirs
}

// Hidden returns the paths that a deny has matched so far, in no order. The host may have removed some, and git may track others.
func (w *Watcher) Hidden() []string {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.drain()
	return slices.Collect(maps.Keys(w.hidden))
}

// Linked returns the policy's Linked, with the targets of the links that have been found since.
func (w *Watcher) Linked() []policy.Rule {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.policy.Linked
}

// News receives a value when Changed has something to return.
func (w *Watcher) News() <-chan struct{} { return w.news }

// Closed is closed with the Watcher.
func (w *Watcher) Closed() <-chan struct{} { return w.stop }

func (w *Watcher) announce() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}

// Still reports whether Changed would return nothing.
func (w *Watcher) Still() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.drain()
	return len(w.changed) == 0 && !w.lost && w.degraded == nil
}

// HasSeenChanges reports whether Changed would name any path.
func (w *Watcher) HasSeenChanges() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.drain()
	return len(w.changed) > 0
}

// Degraded says why the Watcher polls, or is nil if it does not.
func (w *Watcher) Degraded() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.degraded
}

// Close stops the Watcher, and waits for any call of onDenied to return.
func (w *Watcher) Close() error {
	w.mutex.Lock()
	select {
	case <-w.stop:
	default:
		close(w.stop)
	}
	events := w.notifier
	w.notifier = nil
	w.mutex.Unlock()
	var err error
	if events != nil {
		err = events.close()
	}
	w.done.Wait()
	return err
}

func (w *Watcher) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Watcher) listen(events *notifier) {
	for events.wait() {
		w.mutex.Lock()
		w.drain()
		w.mutex.Unlock()
		time.Sleep(batchPause)
	}
}

// deliver calls onDenied with no lock held, and runs the timers.
func (w *Watcher) deliver() {
	var timer <-chan time.Time
	var poller poller
	for {
		select {
		case <-w.stop:
			return
		case <-w.wake:
		case <-timer:
		}
		w.mutex.Lock()
		if w.degraded != nil {
			w.pendingMounts = append(w.pendingMounts, poller.poll(w)...)
			w.announce()
		}
		w.classifyDeferred()
		due := w.pendingMounts
		w.pendingMounts = nil
		timer = nil
		switch {
		case w.degraded != nil:
			timer = time.After(pollInterval)
		case len(w.deferred) > 0:
			timer = time.After(checkoutPause / 4)
		}
		w.mutex.Unlock()
		if len(due) > 0 {
			w.onDenied(due)
		}
	}
}

func (w *Watcher) fallBackToPolling(cause error) {
	w.degraded = explainPolling(cause)
	if events := w.notifier; events != nil {
		w.notifier = nil
		_ = events.close() // Gives the watches back to the user's other programs.
	}
	w.wakeUp()
}

// rescan places every watch and reports all that matches.
func (w *Watcher) rescan() {
	w.lost = true
	w.announce()
	w.notifier.forget("/")
	for _, dir := range w.extraDirs {
		w.notifier.add(dir, watchExtra)
	}
	w.watchNamedPaths()
	w.watchNeighbours()
	w.changeTimes = map[string]int64{}
	seen := w.search(w.classifier.roots, w.changeTimes)
	w.grants = grantsAmong(seen)
	if len(w.grants) > 0 {
		w.watchNamedPaths()
	}
	w.report(seen, true)
	w.checkWatches()
}

// watchNamedPaths watches the ancestors of each path that a rule names, then examines those paths.
func (w *Watcher) watchNamedPaths() {
	w.watchedNames = placeAncestorWatches(w.policy, w.classifier.roots, func(dir string) { w.notifier.add(dir, watchAncestor) })
	w.examineNamed()
	for _, dir := range w.named.deniedAncestors {
		w.notifier.add(dir, watchAncestor)
		w.watchedNames[dir] = append(w.watchedNames[dir], "*")
	}
}

func (w *Watcher) examineNamed() {
	w.named = newSurveyor(w.policy, w.classifier)
	w.named.resolveAgain = true
	w.named.addNamed()
	for _, grant := range w.grants {
		w.named.points = append(w.named.points, grant.Point)
	}
	w.named.addDeniedAncestors()
}

func grantsAmong(seen []ruleMatch) []ruleMatch {
	return slices.DeleteFunc(slices.Clone(seen), func(s ruleMatch) bool { return !s.Has(plan.Granted) })
}

// search walks trees, watching each directory before it is read so that no entry falls between.
// changeTimes, unless nil, gets the time at which each directory last changed.
func (w *Watcher) search(roots []string, changeTimes map[string]int64) []ruleMatch {
	events := w.notifier
	trees := walk{classifier: w.classifier, changeTimes: changeTimes, beforeRead: func(dir string) { events.add(dir, watchTree) }}
	return trees.run(roots).matches
}

func (w *Watcher) checkWatches() {
	if err := w.notifier.err(); err != nil {
		w.fallBackToPolling(err)
	}
}

// batch is what a run of events calls for.
type batch struct {
	arrived          map[string]bool // paths in a searched tree
	namedPathChanged bool            // something happened on the way to a named path
}

func (w *Watcher) drain() {
	if w.notifier == nil {
		return
	}
	b := batch{arrived: map[string]bool{}}
	if complete := w.notifier.read(func(e event) { w.recordEvent(e, &b) }); !complete {
		w.rescan()
		return
	}
	if b.namedPathChanged {
		w.watchNamedPaths()
	}
	var seen []ruleMatch
	var newDirs []string
	repos := repositories{}
	for path := range b.arrived {
		s, descend := w.classifyPath(path)
		switch {
		case s.Path == "":
		case s.verdict.UnlessTracked && (w.exempt[path] || repos.tracksPath(path)):
			if _, waiting := w.deferred[path]; !waiting {
				w.deferred[path] = time.Now().Add(checkoutPause)
			}
			w.wakeUp()
		default:
			seen = append(seen, s)
		}
		if descend {
			newDirs = append(newDirs, path)
		}
	}
	if len(newDirs) > 0 {
		seen = append(seen, w.search(newDirs, nil)...)
	}
	w.report(seen, b.namedPathChanged)
	w.checkWatches()
}

func (w *Watcher) recordEvent(e event, b *batch) {
	path := filepath.Join(e.dir, e.name) // A change to a watched directory itself has no name.
	if e.reasons&(watchTree|watchExtra) != 0 {
		if earlier, known := w.changed[path]; known || len(w.changed) < maxChanges {
			w.changed[path] = earlier.Then(e.asChange())
		} else {
			w.lost = true
		}
		w.announce()
	}
	if e.change == arrived {
		w.checkNeighbour(path)
	}
	if e.change == arrived && w.watchedNames.match(e.dir, e.name) {
		b.namedPathChanged = true
		for _, root := range w.classifier.roots {
			if tree.Within(root, path) {
				b.arrived[root] = true
				w.lost = true
				w.announce()
			}
		}
	}
	switch {
	case e.reasons&watchTree == 0:
	case e.change == arrived,
		e.change >= altered && e.isDir && !w.notifier.watches(path), // It may have become readable.
		e.change >= altered && !e.isDir && w.exempt[path]:
		b.arrived[path] = true
	}
}

// classifyPath classifies one path as the walk would.
func (w *Watcher) classifyPath(path string) (seen ruleMatch, descend bool) {
	kind, err := kindAt(path)
	if err != nil {
		return ruleMatch{}, false
	}
	return w.classifier.classify(path, kind, w.classifier.mayMatch(filepath.Dir(path), filepath.Base(path), kind))
}

func (w *Watcher) classifyDeferred() {
	var seen []ruleMatch
	for path, due := range w.deferred {
		if time.Now().After(due) {
			delete(w.deferred, path)
			if s, _ := w.classifyPath(path); s.Path != "" {
				seen = append(seen, s)
			}
		}
	}
	w.report(seen, false)
}

// report queues the mounts that seen calls for. With named it also queues those
// for every path that a rule names.
func (w *Watcher) report(seen []ruleMatch, named bool) {
	if len(seen) == 0 && !named {
		return
	}
	mounts := w.mountsFor(seen)
	if !named {
		wanted := make(map[string]bool, len(seen))
		for _, s := range seen {
			wanted[s.Path] = true
		}
		mounts = withoutUnusedPins(slices.DeleteFunc(mounts, func(m plan.Mount) bool { return m.Kind != plan.Pin && !wanted[m.Path] }))
	}
	w.pendingMounts = append(w.pendingMounts, mounts...)
	w.wakeUp()
}

// mountsFor compiles what the rules name together with seen, so that the
// mounts are those that a new run would have.
func (w *Watcher) mountsFor(seen []ruleMatch) []plan.Mount {
	s := w.named.clone()
	for _, match := range seen {
		if !w.isNewRisk(match) {
			s.addMatch(match)
		}
	}
	for _, path := range s.exempt {
		w.exempt[path], w.hidden[path] = true, true
	}
	f := s.finish()
	if len(f.Policy.Linked) > len(w.policy.Linked) {
		// The target of a new link is from now on a named path.
		w.policy = w.policy.WithFindings(nil, f.Policy.Linked)
		if w.notifier != nil {
			w.watchNamedPaths()
		}
	}
	compiled, _ := plan.Compile(f, host.Host{LandlockABI: plan.SocketsABI})
	for _, mount := range compiled.Mounts {
		if mount.Kind == plan.Mask {
			w.hidden[mount.Path] = true
		}
	}
	return slices.DeleteFunc(compiled.Mounts, func(m plan.Mount) bool {
		return !m.Kind.Covers()
	})
}

func (w *Watcher) isNewRisk(seen ruleMatch) bool {
	matched := policy.Target{Path: cmp.Or(seen.link, seen.Path), Dir: seen.Has(plan.IsDir)}
	return seen.verdict.Verb == policy.VerbProtect && !w.protected[seen.Path] &&
		!slices.ContainsFunc(w.policy.Rules, func(r policy.Rule) bool { return r.Verb == policy.VerbProtect && r.Matches(matched) })
}

// withoutUnusedPins drops the pins that have no other mount below them.
func withoutUnusedPins(mounts []plan.Mount) []plan.Mount {
	var kept []plan.Mount
	for _, m := range slices.Backward(mounts) {
		if m.Kind != plan.Pin || len(kept) > 0 && tree.Within(kept[len(kept)-1].Path, m.Path) {
			kept = append(kept, m)
		}
	}
	slices.Reverse(kept)
	return kept
}
