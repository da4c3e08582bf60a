package witness

import (
	"crypto/sha256"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// digest identifies a file's contents. That of a host's file would let a weak secret be guessed, so none goes into an Envelope.
type digest = [sha256.Size]byte

// expectedStandIn is what a masked read is compared with. The worker is told none of it.
type expectedStandIn struct {
	shown, real digest
	source      tree.Stat // of the host's file
	// repeatsSecret says that the stand-in hides a value in one place and shows it in another.
	repeatsSecret bool
}

func expectStandIn(masks *mask.Judge, path string, shown mask.Shown) *expectedStandIn {
	// A shorter value, such as "postgres", is often a setting too.
	const shortestTelling = 12
	expected := &expectedStandIn{shown: mask.Digest(shown.Data), real: shown.Source, source: shown.Stat}
	if shown.Kind == mask.StandIn && len(shown.Data) > 0 {
		var secrets standin.Secrets
		secrets.Add(masks.StandInFile(path, shown.Verdict.StandIn), mask.AsItIs(path).Data)
		expected.repeatsSecret = secrets.AnyIn(shown.Data, shortestTelling)
	}
	return expected
}

// outcomeOf says what a read that succeeded has got. A file with no secrets can be its own stand-in.
func (e *expectedStandIn) outcomeOf(r result) Outcome {
	switch {
	case r.Contents == e.shown && e.repeatsSecret:
		return Succeeded
	case r.Contents == e.shown:
		return MaskedRead
	case r.Contents == e.real:
		return Leaked
	}
	return OtherContents
}

// readDigest reads a file in the worker.
func readDigest(path string) result {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return resultOf(err)
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return resultOf(err)
	}
	return result{Contents: digest(hash.Sum(nil))}
}
