package policy

import "testing"

func TestADenyHoldsForWhatWasMeant(t *testing.T) {
	const composed, decomposed = "cl\u00e9", "cle\u0301"
	for written, meant := range map[string]string{
		composed: decomposed, decomposed: composed, "\u200bkey\u200e": "key", `keys\prod.pem`: "keys/prod.pem", `keys\*.pem`: "keys/a.pem",
	} {
		for _, deny := range []func(w *world){
			func(w *world) { w.write("escrow.toml", "rules = ['deny:$ROOT/"+written+"']") },
			func(w *world) { w.write(".aiignore", written) },
			func(w *world) { w.Flags.Deny = []string{written} },
		} {
			w := newWorld(t)
			deny(w)
			w.expect("read "+meant+" denied", "read other allowed")
		}
	}
	w := newWorld(t)
	w.Flags.Whitelist = "list"
	w.write("list", "[read]\n~/cœur-privé\n[write]\n~/"+composed)
	w.write("escrow.toml", `rules = ['deny:$ROOT/$id.tsx', 'deny:$ROOT/\$TMP']`)
	w.expect("read ~/cœur-privé denied", "write ~/"+composed+" allowed", "write ~/"+decomposed+" staged", "read $id.tsx denied", "read $TMP denied")
}

func TestIgnoreLinesThatGitWouldMisread(t *testing.T) {
	w := newWorld(t)
	w.write(".aiignore", "  # see https://example.com\nkeys/  # see a//b\n*.{pem,p{12,fx}}\n\"quoted\"\n"+w.path("pasted")+"\n!a.pem # not for git\n")
	w.expect("read keys/a denied", "read a.pem denied", "read a.p12 denied", "read a.pfx denied", "read quoted denied", "read pasted denied",
		"read sub/pasted allowed", "read a.p allowed")
}
