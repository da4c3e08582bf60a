package session

import (
	"slices"

	"github.com/escrow/escrow/internal/policy"
)

// dropAgentScratch drops the scratch files of the last run's agent, if the next policy lacks that agent's profile.
func (s *Session) dropAgentScratch(encoded []byte) error {
	last, err := s.Policy()
	if err != nil || len(last.Profiles()) == 0 {
		return nil // one that cannot be read is about to be replaced
	}
	next, err := policy.Decode(encoded)
	if err != nil || slices.Equal(last.Profiles(), next.Profiles()) {
		return err
	}
	recorder, err := s.openRecorder()
	if err != nil {
		return err
	}
	defer recorder.Workspace.Close()
	return recorder.Workspace.Scratch.DropForNextPolicy(next)
}
