package session

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session/state"
	"github.com/escrow/escrow/internal/text"
)

// warnOfCopyPaths names the files in which a commit would write the path of the session's copy to the host.
func (s *Session) warnOfCopyPaths(r *review.Review, plan *commit.Plan) {
	if _, err := os.Lstat(s.Path(state.InsideDir)); err != nil {
		return // no sandbox of this session ever had a copy
	}
	prefix := []byte(s.Copy())
	var affected []string
	for _, track := range plan.Selected {
		// Python corrects the path in a cached module as it loads it.
		if version := track.At(plan.UpTo); version.HasContents() && !strings.HasSuffix(track.Path, ".pyc") {
			if data, _ := r.Contents(track, version); bytes.Contains(data, prefix) {
				affected = append(affected, r.Display(track.Path))
			}
		}
	}
	if len(affected) == 0 {
		return
	}
	const most = 20
	names := strings.Join(affected[:min(len(affected), most)], ", ")
	if more := len(affected) - most; more > 0 {
		names += " and " + text.Count(more, "more file")
	}
	s.notify(fmt.Sprintf("warning: the path of the sandbox's copy is in %s; on the host, remove %s from it or make it again", names, prefix))
}
