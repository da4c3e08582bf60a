package review_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

func TestLevels(t *testing.T) {
	p := fixture.New(t, "echo a >a; echo b >b; echo c >c; echo d >d")
	p.Step("echo one >a; mv b moved; echo temporary >t; chmod +x c")
	p.Step("echo two >a; rm t d")
	p.OnHost("echo host >d")
	for level, want := range map[review.Level]string{
		review.Strict: "1 modified a, 1 mode c, 1 renamed moved, 1 added t, 2 modified a, 2 deleted d (both), 2 deleted t",
		review.Medium: "1 modified a, 1 mode c, 1 renamed moved, 2 modified a, 2 deleted d (both)",
		review.Loose:  "1 mode c, 1 renamed moved, 2 modified a, 2 deleted d (both)",
	} {
		var lines []string
		r := p.Review()
		for _, step := range r.Steps(level) {
			for _, change := range step.Changes {
				line := fmt.Sprint(step.Number, " ", change.Kind, " ", r.Display(change.Path))
				if change.BothSides {
					line += " (both)"
				}
				lines = append(lines, line)
			}
		}
		p.Want(string(level), strings.Join(lines, ", "), want)
	}
}

func TestAPathSelectsWhatMustGoWithIt(t *testing.T) {
	p := fixture.New(t, "echo a >a; mkdir old; echo x >old/x; echo y >old/y")
	p.Step("mv a moved; mkdir new; echo 1 >new/1; echo 2 >new/2; rm -r old; echo l >l; ln l l2")
	for _, test := range []struct {
		path    string
		discard bool
		want    string
	}{
		{"moved", false, "a moved"},
		{"new/1", false, "new new/1"},
		{"new/1", true, "new/1"},
		{"old/x", false, "old/x"},
		{"old/x", true, "old old/x"},
		{"l2", false, "l l2"},
	} {
		r := p.Review()
		tracks, _ := r.Select(review.Selection{Paths: []string{p.Path(test.path)}, UpTo: review.Latest}, test.discard)
		var names []string
		for _, track := range tracks {
			names = append(names, r.Display(track.Path))
		}
		p.Want(fmt.Sprint(test), strings.Join(names, " "), test.want)
	}
}
