package commit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
	"github.com/escrow/escrow/internal/wire"
)

// A commit's progress is the set of these files in the state directory.
//
//	preparing              new files are being built; the host's are as they were
//	preparing, swapping    all is built and durable; go on
//	preparing, reverting   a swap failed; go back
//
// Installing the session's prepared ledger is the point of no return. Nothing
// after swapping was saved needs disk space.
const (
	preparing = "commit.preparing"
	swapping  = "commit.swapping"
	reverting = "commit.reverting"

	journalKind = "journal"
	lockName    = "commit.lock"
)

// Lock keeps commits, of any session, from interleaving. It is taken after a session's lock.
type Lock struct {
	stateDir string
	file     *os.File
	taken    int64
}

// TakeLock waits for other commits, and settles one that was cut short; notify hears how.
func TakeLock(stateDir string, notify func(string)) (*Lock, error) {
	file, err := tree.Lock(filepath.Join(stateDir, lockName))
	if err != nil {
		return nil, err
	}
	lock := &Lock{stateDir: stateDir, file: file}
	if err := lock.recover(notify); err != nil {
		lock.Release()
		return nil, hint.Wrap(fmt.Errorf("cannot settle a commit that was cut short: %w", err),
			"remove the cause and run any escrow command; the files that it replaced are beside the new ones, named .escrow-*")
	}
	// From here on, whatever the host writes is stamped later than what a plan saw.
	lock.taken = time.Now().UnixNano()
	tree.AwaitClock(lock.taken)
	return lock, nil
}

// Release lets the next commit go ahead.
func (l *Lock) Release() { _ = l.file.Close() }

func (l *Lock) path(name string) string { return filepath.Join(l.stateDir, name) }

// Recover finishes or takes back a commit that was cut short, if there is one.
func Recover(stateDir string, notify func(string)) error {
	if _, err := os.Lstat(filepath.Join(stateDir, preparing)); err != nil {
		return nil //nolint:nilerr // there is no commit
	}
	lock, err := TakeLock(stateDir, notify)
	if err == nil {
		lock.Release()
	}
	return err
}

func (l *Lock) recover(notify func(string)) error {
	for _, phase := range []string{reverting, swapping, preparing} {
		r, err := wire.ReadFile(l.path(phase), journalKind)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		j := decodeJournal(r)
		if j.host, err = tree.Open("/"); err != nil {
			return err
		}
		defer j.host.Close()
		j.lock = l
		outcome := "took back"
		switch {
		case r.Err() != nil:
			return r.Err()
		case phase == reverting:
			err = j.revert()
			for _, remark := range j.remarks {
				notify(remark)
			}
		case phase == preparing && j.isPrepared():
			err = j.abandon()
		case phase == preparing:
			return os.Remove(l.path(preparing)) // it was over but for this
		default:
			if err = j.settle(); err == nil {
				outcome = "finished"
			} else if errors.Is(err, errTakenBack) {
				notify(err.Error())
				err = nil
			}
		}
		if err == nil {
			notify(fmt.Sprintf("%s a commit of session %s that was cut short", outcome, filepath.Base(j.session)))
		}
		return err
	}
	return nil
}

type modeChange struct {
	path          string
	before, after uint16
	unlock        bool // a read-only directory that the commit writes in
}

type journal struct {
	lock *Lock
	host *tree.Tree

	session        string // its directory
	planned, built int64
	swaps          []*swap
	modes          []modeChange
	checkouts      []string // whose git indexes are refreshed after the swaps
	refreshName    string   // the temporary name of each of those
	remarks        []string // on what could not be taken back
}

func (j *journal) preparedLedger() string { return filepath.Join(j.session, ledger.PreparedName) }

func (j *journal) isPrepared() bool {
	_, err := os.Lstat(j.preparedLedger())
	return err == nil
}

func (j *journal) dirs() []string {
	var dirs []string
	for _, s := range j.swaps {
		dirs = append(dirs, tree.Parent(s.path))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func (j *journal) unlockDirs() error {
	for _, change := range j.modes {
		if change.unlock {
			if err := j.host.Chmod(change.path, change.before|0o700); err != nil {
				return err
			}
		}
	}
	return nil
}

var errTakenBack = errors.New("the commit was taken back")

// settle runs the swaps, and leaves the host with all of them or none.
func (j *journal) settle() error {
	j.host.Forget()
	if j.isPrepared() {
		if cause := j.swapAll(); cause != nil {
			if err := errors.Join(os.Rename(j.lock.path(swapping), j.lock.path(reverting)), j.revert()); err != nil {
				return fmt.Errorf("%w, and the commit could not be taken back: %w", cause, err)
			}
			err := fmt.Errorf("%w; %w", cause, errTakenBack)
			for _, remark := range j.remarks {
				err = fmt.Errorf("%w; %s", err, remark)
			}
			if errors.Is(cause, errHostChanged) {
				err = hint.Wrap(fmt.Errorf("%w: %w", err, ErrNeedsDecision), "look at `escrow status`, and commit again")
			}
			return err
		}
		if err := ledger.Install(j.session); err != nil {
			return err
		}
	}
	err := j.finish(func(change modeChange) (uint16, bool) { return change.after, true })
	j.refreshIndexes() // a new mode changes a file's times too
	if err = errors.Join(err, j.close()); err != nil {
		return fmt.Errorf("the files were written, but: %w", err)
	}
	return nil
}

func (j *journal) swapAll() error {
	for _, s := range j.swaps {
		if err := s.forward(j.host, j.planned); err != nil {
			return err
		}
	}
	return j.syncDirs()
}

func (j *journal) syncDirs() error {
	const fewDirs = 32
	dirs := j.dirs()
	if len(dirs) > fewDirs {
		return j.host.SyncFileSystems(dirs)
	}
	for _, dir := range dirs {
		if err := j.host.Sync(dir); err != nil && !errors.Is(err, fs.ErrPermission) && !tree.Missing(err) {
			return err
		}
	}
	return nil
}

func (j *journal) revert() error {
	for _, s := range slices.Backward(j.swaps) {
		remark, err := s.back(j.host, j.built)
		if err != nil {
			return err
		}
		if remark != "" {
			j.remarks = append(j.remarks, remark)
		}
	}
	if err := j.syncDirs(); err != nil {
		return err
	}
	// From here on the temporary names hold only what was built, so there is no more going back.
	if err := errors.Join(os.Remove(j.lock.path(reverting)), wire.Sync(j.lock.stateDir)); err != nil {
		return err
	}
	return j.abandon()
}

// abandon ends a commit that has swapped nothing.
func (j *journal) abandon() error {
	return errors.Join(j.finish(func(change modeChange) (uint16, bool) { return change.before, change.unlock }), j.close())
}

// finish removes the temporary names and sets modes.
func (j *journal) finish(mode func(modeChange) (uint16, bool)) error {
	var failures error
	for _, s := range j.swaps {
		for _, path := range []string{s.temporary(), s.aside()} {
			if stat, _ := j.host.Stat(path); stat.Type != tree.Absent {
				failures = errors.Join(failures, j.host.RemoveAll(path))
			}
		}
	}
	for _, change := range slices.Backward(j.modes) {
		if mode, set := mode(change); set {
			if err := j.host.Chmod(change.path, mode); !tree.Missing(err) {
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}

// close ends the journal even if finish failed. What cannot be cleared away is reported once, and must not block every later command.
func (j *journal) close() (failures error) {
	for _, path := range []string{j.lock.path(swapping), j.preparedLedger(), j.lock.path(preparing)} {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func (j *journal) save(phase string) error {
	var w wire.Writer
	w.String(j.session)
	w.Int(j.planned)
	w.Int(j.built)
	w.Len(len(j.swaps))
	for _, s := range j.swaps {
		w.String(s.path)
		w.String(s.name)
		for _, stat := range []tree.Stat{s.old, s.new} {
			versions.EncodeStamp(&w, stat.Stamp)
			w.Int(int64(stat.Type))
			w.Int(int64(stat.Mode))
		}
	}
	w.Len(len(j.modes))
	for _, change := range j.modes {
		w.String(change.path)
		w.Int(int64(change.before))
		w.Int(int64(change.after))
		w.Bool(change.unlock)
	}
	w.Strings(j.checkouts)
	w.String(j.refreshName)
	return wire.WriteFile(j.lock.path(phase), journalKind, w.Data)
}

func decodeJournal(r *wire.Reader) *journal {
	j := &journal{session: r.String(), planned: r.Int(), built: r.Int()}
	stat := func() tree.Stat {
		return tree.Stat{Stamp: versions.DecodeStamp(r), Type: tree.Type(r.Int()), Mode: uint16(r.Int())}
	}
	for range r.Len() {
		j.swaps = append(j.swaps, &swap{r.String(), r.String(), stat(), stat()})
	}
	for range r.Len() {
		j.modes = append(j.modes, modeChange{r.String(), uint16(r.Int()), uint16(r.Int()), r.Bool()})
	}
	if r.More() { // an earlier escrow's journal ends here
		j.checkouts, j.refreshName = r.Strings(), r.String()
	}
	return j
}
