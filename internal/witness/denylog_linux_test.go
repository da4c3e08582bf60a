package witness

import (
	"slices"
	"testing"
)

func TestDenialsOfOtherSandboxesAreLeftOut(t *testing.T) {
	const ours = `audit(1.5:7): domain=1a blockers=fs.read_file path="/x" dev="vda" ino=2`
	got := denialsOf([]auditRecord{
		{auditLandlockAccess, ours + "\x00"},
		{auditLandlockDomain, `audit(1.5:7): domain=1a status=allocated mode=enforcing pid=40 uid=0 exe="/bin/escrow" comm="exe"`},
		{auditLandlockAccess, `audit(1.6:8): domain=1b blockers=fs.read_file path="/y" dev="vda" ino=3`},
		{auditLandlockDomain, `audit(1.6:8): domain=1b status=allocated mode=enforcing pid=41 uid=0 exe="/bin/other" comm="other"`},
		{auditLandlockDomain, `audit(1.7:9): domain=1b status=deallocated denials=1`},
	}, func(pid int) bool { return pid == 40 })
	if !slices.Equal(got, []string{ours}) {
		t.Errorf("got %q", got)
	}
}
