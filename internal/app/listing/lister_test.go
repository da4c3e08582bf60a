package listing_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/app/listing"
	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/testenv/fixture"
)

func describe(items []listing.Item) (lines string) {
	for _, item := range items {
		warning, _, _ := strings.Cut(item.Warning, ":")
		lines += fmt.Sprintf("%s|%s|%s|%d\n", item.Kind, item.Label, warning, len(item.Inside))
	}
	return lines
}

func TestWhatNeedsADecisionComesFirst(t *testing.T) {
	p := fixture.New(t, "echo old >a; echo old >z")
	p.Step("echo new >a; echo new >z; mkdir many; for n in $(seq 31); do echo >many/$n; done")
	p.OnHost("echo mine >z")
	r := p.Review()
	plan, err := commit.NewPlan(r, commit.Request{Selection: review.Selection{UpTo: review.Latest}})
	p.Check(err)
	items := listing.New(r).PlanItems(plan.Changes(), plan)
	p.Want("the items", describe(items), "modified|z|conflict|0\nmodified|a||0\n|many/||32\n")
	if patch, caveat := items[1].Diff(); !strings.Contains(patch, "-old\n+new\n") || caveat != "" {
		t.Errorf("the patch is %q, with %q", patch, caveat)
	}
}
