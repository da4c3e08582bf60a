package hostmerge_test

import (
	"testing"

	"github.com/escrow/escrow/internal/testenv/fixture"
)

func TestTheHostsEditGoesIntoThePendingVersions(t *testing.T) {
	for name, test := range map[string]struct {
		steps      []string
		host, want string
	}{
		"each step takes it":        {[]string{"edit f 1 x", "edit f 3 y"}, "edit f 5 h", "f 1,2,3,4,h 1:x,2,3,4,h 2:x,2,y,4,h"},
		"an earlier step clashes":   {[]string{"edit f 5 x", "edit f x 5; edit f 1 y"}, "edit f 5 h", "f 1,2,3,4,h 1:1,2,3,4,x! 2:y,2,3,4,h"},
		"a conflict is left alone":  {[]string{"edit f 1 x"}, "edit f 1 h", "f 1,2,3,4,5 1:x,2,3,4,5"},
		"it follows a rename":       {[]string{"mv f g"}, "edit f 5 h", "f 1,2,3,4,h 1:-; g - 1:1,2,3,4,h"},
		"a shared edit keeps base":  {[]string{"edit f 1 x; edit f 3 y"}, "edit f 1 x; edit f 5 h", "f 1,2,3,4,5 1:x,2,y,4,h"},
		"a deletion takes no edits": {[]string{"rm f"}, "edit f 5 h", "f 1,2,3,4,5 1:-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := fixture.New(t, "seq 5 >f")
			for _, script := range test.steps {
				p.Step(script)
			}
			p.OnHost(test.host)
			p.FollowHost()
			p.Want("the ledger", p.Tracks(), test.want)
		})
	}
}
