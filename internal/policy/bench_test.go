package policy

import (
	"fmt"
	"testing"
)

func BenchmarkPolicy(b *testing.B) {
	w := newWorld(b)
	w.Environ = append(w.Environ, "PATH=/usr/local/bin:/usr/bin:/bin")
	run := func(name string, work func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				work()
			}
		})
	}
	run("Load", func() { w.load() })
	for i := range 15 {
		w.Flags.Rules = append(w.Flags.Rules, fmt.Sprintf("deny:**/*.secret%d", i))
	}
	p := w.load()
	data := p.Encode()
	dir := w.path("internal/server/handlers")
	run("Encode", func() { p.Encode() })
	run("Decode", func() { _, _ = Decode(data) })
	run("Fingerprint", func() { p.Fingerprint() })
	target := Target{Path: dir + "/users.go"}
	run("Decide", func() { p.Decide(OpWrite, target) })
	run("Interesting", func() { p.Interesting(dir, "users.go", false) })
}
