package e2e

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/textdiff"
)

// A pathGuess is a state that a path may be in: the sandbox's version, and the host's that it is a change to.
type pathGuess struct{ base, view treeNode }

// follow returns the state once the host's version has been merged in. A conflict leaves it as it was.
func (g pathGuess) follow(host treeNode) (next pathGuess, conflict bool) {
	switch {
	case host == g.base:
		return g, false
	case g.view == g.base, g.view == host:
		return pathGuess{host, host}, false
	case !g.base.isFile() || !g.view.isFile() || !host.isFile():
		return g, true
	}
	text, clean := textdiff.Merge([]byte(g.base.Text), []byte(host.Text), []byte(g.view.Text))
	if !clean {
		return g, true
	}
	changedBits := g.base.Mode ^ g.view.Mode
	mode := host.Mode&^changedBits | g.view.Mode&changedBits
	return pathGuess{host, treeNode{mode, string(text)}}, false
}

// A historyModel says what each side should hold. For most paths it knows exactly. Where the manual leaves
// escrow a choice it calls the path tangled, and then only the rules about tokens apply:
//
//   - A token that the sandbox wrote stays in its view until the sandbox removes it, it is discarded, or the host has it.
//   - A commit takes a token from the host only if the sandbox removed it knowingly.
type historyModel struct {
	host nodeTree
	// seen is what the sandbox saw last.
	seen nodeTree
	// guesses has several states for a path if the host changed it more than once, since
	// escrow may or may not have merged each version in between.
	guesses map[string][]pathGuess
	// texts are all the whole versions of files that there have been.
	texts nameSet

	// tangled paths were changed by both sides in a way that is not predicted. They stay so while anything is pending there.
	tangled nameSet
	// unknown paths were changed by a review, and by nothing on the host. The next look tells what they hold.
	unknown nameSet
	// dirty paths may have a pending version, and written ones got it from a command that may still be running.
	dirty, written nameSet
	// touched paths got a new time from such a command.
	touched nameSet
	// lagging paths were changed on the host under a running command, which may have either version.
	lagging nameSet
	// held is the file that the sandbox has open, or "".
	held string

	// What has ever happened to a path. An undo can bring any of it back.
	editedOnHost, movedInside, unlinkedInside, reshapedInside nameSet

	// Tokens: written inside and not yet on the host; knowingly removed inside; put on the host by a commit.
	owed, removed, brought nameSet
}

func newHistoryModel(host nodeTree) *historyModel {
	m := &historyModel{host: host, seen: host, guesses: map[string][]pathGuess{}}
	for _, set := range m.sets() {
		*set = nameSet{}
	}
	m.reset(func(string) bool { return true })
	return m
}

func (m *historyModel) sets() []*nameSet {
	return []*nameSet{
		&m.texts, &m.tangled, &m.unknown, &m.dirty, &m.written, &m.touched, &m.lagging,
		&m.editedOnHost, &m.movedInside, &m.unlinkedInside, &m.reshapedInside, &m.owed, &m.removed, &m.brought,
	}
}

func (m *historyModel) clone() *historyModel {
	other := *m
	other.guesses = maps.Clone(m.guesses)
	for _, set := range other.sets() {
		*set = maps.Clone(*set)
	}
	return &other
}

// names returns every path that the model or one of the trees has.
func (m *historyModel) names(trees ...nodeTree) []string {
	names := namesOf(append(trees, m.host, m.seen)...)
	names.add(setOf(slices.Collect(maps.Keys(m.guesses))...))
	return names.sorted()
}

func (m *historyModel) guessesOf(name string) []pathGuess {
	if guesses := m.guesses[name]; guesses != nil {
		return guesses
	}
	return []pathGuess{{}}
}

func (m *historyModel) setGuesses(name string, guesses ...pathGuess) {
	var distinct []pathGuess
	for _, guess := range guesses {
		if m.texts[guess.view.Text] = true; !slices.Contains(distinct, guess) {
			distinct = append(distinct, guess)
		}
	}
	m.guesses[name] = distinct
}

// reset says that nothing is pending at the chosen paths.
func (m *historyModel) reset(chosen func(name string) bool) {
	for _, name := range m.names() {
		if chosen(name) {
			m.setGuesses(name, pathGuess{m.host[name], m.host[name]})
		}
	}
}

// outcomes returns the states that a path may be in once it has followed the host, and how many of them are conflicts.
func (m *historyModel) outcomes(name string) (states []pathGuess, conflicts int) {
	for _, guess := range m.guessesOf(name) {
		next, conflict := guess.follow(m.host[name])
		if states = append(states, next); conflict {
			conflicts++
		}
	}
	return states, conflicts
}

func (m *historyModel) isKnown(name string) bool {
	return !m.tangled.meets(name) && !m.unknown.meets(name)
}

func (m *historyModel) mayConflict(name string) bool {
	_, conflicts := m.outcomes(name)
	return m.tangled.meets(name) || m.isKnown(name) && conflicts > 0
}

func (m *historyModel) mustConflict(name string) bool {
	states, conflicts := m.outcomes(name)
	return m.isKnown(name) && conflicts == len(states)
}

func (m *historyModel) mustBePending(name string) bool {
	states, _ := m.outcomes(name)
	return m.isKnown(name) && !slices.ContainsFunc(states, func(state pathGuess) bool { return state.view == m.host[name] })
}

// metByHost reports whether any edit of the user's could bear on a path, also by way of a rename.
func (m *historyModel) metByHost(name string) bool {
	return m.editedOnHost.meets(name) || m.movedInside.meets(name) && m.editedOnHost.has(m.movedInside.meets)
}

// hostEdited takes in an edit by the user. touched are the paths that it wrote, perhaps with what they had.
func (m *historyModel) hostEdited(now nodeTree, touched nameSet, lags func(name string) bool) {
	before, changed := m.host, m.host.differences(now)
	changed.add(namesOf(before, now).only(touched.covers))
	// The sandbox may have followed the host's last version with no step to show it.
	for name := range changed {
		states, _ := m.outcomes(name)
		m.setGuesses(name, slices.Concat(m.guessesOf(name), states)...)
	}
	m.host = now
	for name := range changed {
		m.editedOnHost[name], m.texts[now[name].Text] = true, true
		if lags(name) {
			m.lagging[name] = true
		}
		// Its writer is still running, so escrow may not know which version it started from.
		if m.dirty[name] && (m.written[name] || name == m.held) {
			m.tangled[name] = true
		}
		m.tangled.add(m.unknown.only(setOf(name).meets))
		// The edit may follow a rename.
		if m.movedInside.meets(name) && m.dirty.meets(name) {
			m.tangled.add(m.dirty.only(m.movedInside.meets))
		}
		// One side made or removed a directory in which the other works.
		for dir := name; dir != "." && dir != historyOutside; dir = path.Dir(dir) {
			reshaped := m.reshapedInside[dir] || before[dir].Mode.IsDir() != now[dir].Mode.IsDir()
			if reshaped && m.dirty.has(setOf(dir).covers) {
				m.tangled[dir] = true
			}
		}
		states, _ := m.outcomes(name)
		m.setGuesses(name, slices.Concat(m.guessesOf(name), states)...)
	}
}

// mayLag reports whether the sandbox may still have an older version of the host's at a path.
// A step that has just begun sees the host's edits, apart from those to a file that an older command may be working on.
func (m *historyModel) mayLag(name string, newStep bool) bool {
	// An overlay lists a directory that the host has removed as empty, for as long as a file in it is open.
	besideHeld := m.lagging.has(func(dir string) bool { return within(m.held, dir) && within(name, dir) })
	return m.lagging.meets(name) && (!newStep || m.dirty.meets(name) || setOf(m.held).meets(name) || besideHeld || isOutside(name))
}

// look checks what the sandbox sees.
func (m *historyModel) look(view nodeTree, newStep bool) {
	missing := m.owed.without(view.tokens())
	require(len(missing) == 0, "the sandbox's writes are kept", "it no longer sees %v; the paths that changed are %v", missing, m.seen.differences(view))
	for _, name := range m.names(view) {
		got := view[name]
		states, _ := m.outcomes(name)
		matching := slices.DeleteFunc(slices.Clone(states), func(state pathGuess) bool { return state.view != got })
		switch {
		case m.tangled.meets(name):
		case strings.HasSuffix(name, "~") && m.lagging.meets(strings.TrimSuffix(name, "~")): // the host's save was under way
		case strings.HasPrefix(path.Base(name), ".escrow-") && !newStep && len(m.lagging) > 0: // or escrow's own, of the host's edit
		case m.unknown.meets(name):
			m.setGuesses(name, pathGuess{m.host[name], got})
		case m.mayLag(name, newStep):
			require(!got.isFile() || m.texts[got.Text] || len(matching) > 0, "a read gives a whole version", "%s is %v, which nobody wrote", name, got)
		default:
			promise := "the sandbox sees the host where it changed nothing"
			if m.dirty.meets(name) {
				promise = "the sandbox sees its own work, merged with the user's"
			}
			require(len(matching) > 0, promise, "%s is %v\nwant %v\nthe host has %v", name, got, states[0].view, m.host[name])
			// A change that the host has made too may stay pending, since the user can take it out again.
			unmerged := slices.DeleteFunc(slices.Clone(m.guessesOf(name)), func(guess pathGuess) bool { return guess.view != got })
			m.setGuesses(name, append(matching, unmerged...)...)
		}
	}
	m.seen = view
	clear(m.unknown)
}

// sandboxEdited takes in an edit that succeeded inside, and what the sandbox saw after it.
// unread are the tokens that the host has written since its command began.
func (m *historyModel) sandboxEdited(edit historyEdit, after nodeTree, unread nameSet) {
	before, named := m.seen, edit.paths()
	if edit.isStash() {
		named = before.differences(after).only(func(name string) bool { return !isOutside(name) })
	}
	if edit.is("copy") && m.isKnown(edit.args[0]) {
		copied := after[edit.args[1]]
		require(m.texts[copied.Text] || copied.Text == before[edit.args[0]].Text, "a read gives a whole version", "%v gave %v, which nobody wrote", edit, copied)
	}
	if edit.is("rename", "copy") || edit.isStash() {
		m.movedInside.add(named)
	}
	m.unlinkedInside.add(named.only(edit.unlinks))

	// The model follows a conflict only while the file stays where it is.
	carriesConflict := !edit.is("append", "write", "insert", "save", "write-back", "cut", "chmod") &&
		slices.ContainsFunc(m.names(), func(name string) bool { return named.covers(name) && m.mayConflict(name) })
	if carriesConflict || named.has(m.lagging.meets) {
		m.tangled.add(named)
		m.tangled.add(m.lagging.only(named.meets))
		m.dirty.add(named)
	}
	for name := range before.differences(after).only(named.covers) {
		lost := tokensIn(before[name].Text).without(tokensIn(after[name].Text))
		m.removed.add(lost.without(unread))
		if len(lost) > 0 {
			m.owed.drop(lost.without(after.tokens()))
		}
		m.dirty[name], m.written[name] = true, true
		if before[name].Mode.IsDir() != after[name].Mode.IsDir() {
			m.reshapedInside[name] = true
		}
		// The sandbox has the directory only for what is pending in it.
		if dir := path.Dir(name); dir != "." && !isOutside(name) && !m.host[dir].Mode.IsDir() && m.tangled.has(setOf(dir).covers) {
			m.tangled[dir] = true
		}
		// The edit may have ended a conflict, which shows by the next step.
		if m.isKnown(name) && m.mayConflict(name) {
			m.lagging[name] = true
		}
		var guesses []pathGuess
		for _, guess := range m.guessesOf(name) {
			guesses = append(guesses, pathGuess{guess.base, after[name]})
		}
		m.setGuesses(name, guesses...)
	}
	if !edit.is("git") {
		m.owed.add(edit.tokens())
	}
}

// commandsEnded says that no command is running any more. In a live session, paths outside the project may lag on.
func (m *historyModel) commandsEnded(live bool) {
	clear(m.written)
	clear(m.touched)
	m.lagging = m.lagging.only(func(name string) bool { return setOf(m.held).meets(name) || live && isOutside(name) })
}

// forget gives up on paths after a review whose outcome there is not predicted.
func (m *historyModel) forget(names nameSet) {
	m.tangled.add(names.only(m.metByHost))
	m.unknown.add(names.without(m.tangled))
}

// noteOverwritten follows an undo that has warned of it: what came back is in an earlier step only, and a later one removes it.
func (m *historyModel) noteOverwritten() {
	for text := range m.texts {
		m.removed.add(tokensIn(text).without(m.seen.tokens()).without(m.host.tokens()))
	}
}
