package credential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// Notice says what a type of credential cannot do here, and what would help.
type Notice struct {
	Kind, Cause, Fix string
	// FoundNothing says that the type has no effect at all.
	FoundNothing bool
}

// Explain returns the lines to show before a run. A type that found nothing is an error if it is among the
// words of --use-cred. In a policy file it is not, since that serves other people and projects too.
func (s *Set) Explain(flagWords []string) (lines []string, _ error) {
	if s == nil {
		return nil, nil
	}
	asked := strings.FieldsFunc(strings.Join(flagWords, ","), func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
	for _, notice := range s.Notices {
		if notice.FoundNothing && slices.Contains(asked, notice.Kind) {
			return nil, hint.Wrap(fmt.Errorf("--use-cred %s: %s", notice.Kind, notice.Cause), "%s", notice.Fix)
		}
		lines = append(lines, notice.Kind+": "+notice.Cause+"; "+notice.Fix)
	}
	return lines, nil
}

func (f *finder) notify(cause, fix string) {
	if notice := (Notice{Kind: f.kind, Cause: cause, Fix: fix}); !slices.Contains(f.set.Notices, notice) {
		f.set.Notices = append(f.set.Notices, notice)
	}
}

func (f *finder) foundNothing(cause, fix string) {
	f.set.Notices = append(f.set.Notices, Notice{Kind: f.kind, Cause: cause, Fix: fix, FoundNothing: true})
}
