package egress

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func packQuery(t testing.TB, name string, kind dnsmessage.Type) []byte {
	t.Helper()
	packed, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	check(t, err)
	return packed
}

// offlineResolver allows *.ok.test and tells asked of each lookup outside.
func offlineResolver(t testing.TB, request func(name string)) *resolver {
	rules, err := allowing("*.ok.test").Compile()
	check(t, err)
	r := &router{names: newNameTable()}
	r.rules.Store(rules)
	r.names.lookup = func(_ context.Context, name string) ([]netip.Addr, error) {
		request(name)
		return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
	}
	return newResolver(r, &reporter{})
}

func answerOf(r *resolver, query []byte) []byte {
	replies := make(chan []byte, 1)
	r.answer(context.Background(), query, func(reply []byte) { replies <- reply })
	return <-replies
}

func TestAnswers(t *testing.T) {
	r := offlineResolver(t, func(string) {})
	good := packQuery(t, "a.ok.test", dnsmessage.TypeA)
	changed := func(at int, to byte) []byte { return append(append(good[:at:at], to), good[at+1:]...) }
	for name, c := range map[string]struct {
		query   []byte
		code    dnsmessage.RCode
		answers int
	}{
		"allowed":        {good, dnsmessage.RCodeSuccess, 1},
		"AAAA":           {packQuery(t, "a.ok.test", dnsmessage.TypeAAAA), dnsmessage.RCodeSuccess, 0},
		"TXT":            {packQuery(t, "a.ok.test", dnsmessage.TypeTXT), dnsmessage.RCodeSuccess, 0},
		"refused":        {packQuery(t, "ok.test", dnsmessage.TypeA), dnsmessage.RCodeNameError, 0},
		"an address":     {packQuery(t, "0x7f.1", dnsmessage.TypeA), dnsmessage.RCodeNameError, 0},
		"a control byte": {packQuery(t, "a\x00.ok.test", dnsmessage.TypeA), dnsmessage.RCodeNameError, 0},
		"a dot in label": {changed(13, '.'), dnsmessage.RCodeFormatError, 0},
		"cut short":      {good[:len(good)-3], dnsmessage.RCodeFormatError, 0},
		"no question":    {changed(5, 0), dnsmessage.RCodeFormatError, 0},
		"an update":      {changed(2, 5<<3), dnsmessage.RCodeNotImplemented, 0},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(answerOf(r, c.query)); err != nil || reply.ID != 7 || reply.RCode != c.code || len(reply.Answers) != c.answers {
			t.Errorf("%s: %v with %d answers, %v", name, reply.RCode, len(reply.Answers), err)
		}
	}
	if answerOf(r, good[:5]) != nil || answerOf(r, answerOf(r, good)) != nil {
		t.Error("what is not a query was answered")
	}
}

func TestLookupsAtOnceAreLimited(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := offlineResolver(t, func(string) { <-release })
	for i := range maxLookups {
		r.answer(context.Background(), packQuery(t, fmt.Sprintf("n%d.ok.test", i), dnsmessage.TypeA), func([]byte) {})
	}
	var reply dnsmessage.Message
	if err := reply.Unpack(answerOf(r, packQuery(t, "late.ok.test", dnsmessage.TypeA))); err != nil || reply.RCode != dnsmessage.RCodeServerFailure {
		t.Errorf("got %v, %v", reply.RCode, err)
	}
}

func TestSyntheticAddressesAreDistinct(t *testing.T) {
	n, seen := newNameTable(), map[netip.Addr]bool{syntheticRange().Addr(): true}
	for i := range maxNames {
		addr, ok := n.syntheticAddr(fmt.Sprint(i))
		if name, _ := n.nameOf(addr); !ok || seen[addr] || !syntheticRange().Contains(addr) || name != fmt.Sprint(i) {
			t.Fatalf("name %d got %v, which stands for %q", i, addr, name)
		}
		seen[addr] = true
	}
}

func FuzzResolver(f *testing.F) {
	for _, name := range []string{"a.ok.test", "A.OK.Test", "ok.test.evil.test", "bü.ok.test", "localhost", "1.2.3.4"} {
		f.Add(packQuery(f, name, dnsmessage.TypeA))
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		packed := answerOf(offlineResolver(t, func(name string) {
			if !strings.HasSuffix(name, ".ok.test") || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
				t.Errorf("looked up %q outside", name)
			}
		}), query)
		var reply dnsmessage.Message
		if err := reply.Unpack(packed); packed != nil && (err != nil || !reply.Response || len(packed) > 512) {
			t.Errorf("replied %x: %v", packed, err)
		}
	})
}
