package migrate

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/manifest"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/store"
	"github.com/escrow/escrow/internal/wire"
)

// The files of a session in format 1.
const (
	descriptionFile = "session"
	policyFile      = "policy"
	indexFile       = "index"
	liveFile        = "live"
	packFile        = "pack"
	largeDir        = "large"
	undoDir         = "undo"
	setAsideDir     = "set-aside"
)

// session migrates one session's directory.
type session struct{ state.Dir }

// copyContents stores whatever the ledgers and the undo records refer to.
func (s session) copyContents() error {
	d := decoder{places: map[store.Digest][]place{}}
	for _, name := range []string{ledger.FileName, ledger.PreparedName} {
		if _, _, err := d.readLedger(s.Path(name)); unlessUnusable(err) != nil {
			return err
		}
	}
	for _, number := range s.undoNumbers() {
		if _, err := d.readUndo(s.undoPath(number)); unlessUnusable(err) != nil {
			return err
		}
	}
	pack, err := os.Open(s.Path(packFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer pack.Close()
	contents := store.Open(state.StoreDir(s.State))
	defer contents.Close()
	for digest, places := range d.places {
		for _, at := range places {
			if err := s.copyOne(contents, pack, digest, at); err != nil {
				return err
			}
		}
	}
	if err := contents.Flush(); err != nil {
		return err
	}
	return contents.Sync()
}

// copyOne passes over contents that are lost or damaged. pack may be nil.
func (s session) copyOne(contents *store.Store, pack *os.File, digest store.Digest, at place) error {
	if at.offset == ownFile {
		return unlessUnusable(contents.Adopt(digest, s.Path(largeDir, hex.EncodeToString(digest[:]))))
	}
	if pack == nil {
		return nil
	}
	data, err := io.ReadAll(io.NewSectionReader(pack, at.offset, at.size))
	if err != nil || store.DigestOf(data) != digest {
		return err
	}
	return contents.Put(digest, data)
}

func (s session) undoPath(number int) string { return s.Path(undoDir, strconv.Itoa(number)) }

func (s session) undoNumbers() (numbers []int) {
	files, _ := os.ReadDir(s.Path(undoDir)) // there may be none
	for _, file := range files {
		if number, err := strconv.Atoi(file.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// convert does the description last, because that says whether the session still needs converting.
func (s session) convert() error {
	// The operations come before the ledger, which says in format 1 how many of them count.
	if err := s.convertOperations(); err != nil {
		return err
	}
	_, _, ledgerErr := decoder{}.readLedger(s.Path(ledger.FileName))
	err := errors.Join(
		s.convertLedger(ledger.FileName), s.convertLedger(ledger.PreparedName), s.convertIndex(), s.convertMark(),
		convertFile(s.Path(policyFile), policyFile, convertPolicy),
	)
	if err != nil {
		return err
	}
	obsolete := []string{undoDir, indexFile}
	if !errors.Is(ledgerErr, wire.ErrDamaged) { // or the old store may be all that is left of the earlier steps
		obsolete = append(obsolete, packFile, largeDir)
	}
	for _, name := range obsolete {
		if err := os.RemoveAll(s.Path(name)); err != nil {
			return err
		}
	}
	old, err := readOld(s.Path(descriptionFile), descriptionFile)
	if err != nil {
		return unlessUnusable(err)
	}
	s.Root = old.frames[0].String()
	s.Created = time.Unix(0, old.frames[0].Int())
	return s.Describe()
}

// convertOperations makes each undo record an operation that took everything from a history of just its fragment. An undo
// uses only the difference between the two histories, so it does the same as before. The time for which undo is kept starts now.
func (s session) convertOperations() error {
	history := ledger.New(s.History())
	defer history.Close()
	counted := 0
	if batches, _, err := (decoder{}).readLedger(s.Path(ledger.FileName)); err == nil {
		counted = batches[len(batches)-1].Operations
	}
	lastWithScratch := counted + 1
	for _, number := range s.undoNumbers() {
		operation, err := decoder{}.readUndo(s.undoPath(number))
		if errors.Is(err, wire.ErrDamaged) {
			err = history.WriteOperationHeader(number, ledger.OperationHeader{Time: time.Now()}) // it refers to nothing, and so reads as damaged
		} else if err == nil {
			err = history.WriteOperation(number, operation, ledger.Batch{})
		}
		if unlessUnusable(err) != nil {
			return err
		}
		if operation != nil && len(operation.SetAside) > 0 && number <= counted {
			lastWithScratch = number
		}
	}
	if err := history.Store.Sync(); err != nil {
		return err
	}
	return s.numberSetAside(lastWithScratch)
}

// numberSetAside is for the scratch files of the last discard, which were once kept without its number.
func (s session) numberSetAside(number int) error {
	numbered := stage.SetAsidePath(s.Path(), number)
	if !exists(s.Path(setAsideDir)) || exists(numbered) {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(numbered), 0o700), os.Rename(s.Path(setAsideDir), numbered))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// convertLedger keeps a torn end, so that what it would have recorded is recorded again from the stage.
func (s session) convertLedger(name string) error {
	batches, torn, err := decoder{}.readLedger(s.Path(name))
	if err != nil {
		return unlessUnusable(err)
	}
	data := wire.Header(ledger.FileName)
	for _, batch := range batches {
		data = appendFrame(data, wire.Marshal(batch.Fields))
	}
	if torn {
		data = append(data, 0)
	}
	return wire.Replace(s.Path(name), data)
}

func appendFrame(data, payload []byte) []byte {
	return append(wire.AppendFrameHeader(data, payload), payload...)
}

// convertIndex makes an empty manifest of a damaged index, since even that says that there was a ledger.
func (s session) convertIndex() error {
	frames, err := decoder{}.readIndex(s.Path(indexFile))
	if errors.Is(err, wire.ErrDamaged) {
		frames = []manifest.Frame{{}}
	} else if err != nil {
		return unlessUnusable(err)
	}
	data := wire.Header(manifest.FileName)
	for _, frame := range frames {
		data = appendFrame(data, wire.Marshal(frame.Fields))
	}
	return wire.Replace(s.Path(manifest.FileName), data)
}

// convertMark reads the phase from the live lock: empty for idle, one byte for staging, and else a line about the run.
func (s session) convertMark() error {
	mark, _ := os.ReadFile(s.Path(liveFile))
	var err error
	switch len(mark) {
	case 0:
		return nil
	case 1:
		err = s.BeginMaterializing()
	default:
		var run state.Run
		_, _ = fmt.Sscanf(string(mark), "%q %d %q\n", &run.Boot, &run.Mounted, &run.Label) // zeros are the cautious reading
		err = s.BeginRunning(run)
	}
	if err == nil {
		err = s.SyncPhase()
	}
	if err != nil {
		return err
	}
	return os.Truncate(s.Path(liveFile), 0)
}
