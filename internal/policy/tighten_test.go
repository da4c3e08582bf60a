package policy

import "testing"

func TestTighteningKeepsTheOrderOfAnIgnoreList(t *testing.T) {
	const list = "*.key\n!dev*.key\ndev-root.key\n"
	w := newWorld(t)
	w.write(".aiignore", list+"dropped\n")
	running := w.load()
	w.write(".aiignore", list+"!a.key\n")
	w.Flags.Subtract = []string{"new"}
	tightened, added, changed := running.Tightened(w.load())
	if len(added) != 1 || !changed {
		t.Errorf("added %v, and changed is %v", added, changed)
	}
	for name, want := range map[string]Decision{"new": Denied, "dev-root.key": Denied, "a.key": Denied, "dropped": Denied, "dev.key": Allowed} {
		if got := tightened.Decide(OpRead, w.target(name)); got.Decision != want {
			t.Errorf("%s: %+v, want %s", name, got, want)
		}
	}
}

func TestTighteningNoticesAnExecModeThatItCannotApply(t *testing.T) {
	w := newWorld(t)
	running := w.load()
	if _, _, changed := running.Tightened(w.load()); changed {
		t.Error("the same policy counts as changed")
	}
	w.Flags.Set = []string{"exec = { allowlist = [] }"}
	if _, _, changed := running.Tightened(w.load()); !changed {
		t.Error("an empty allow-list counts as no change")
	}
}
