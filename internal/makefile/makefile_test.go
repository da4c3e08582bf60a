package makefile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func built(makefile string, files []string) []string {
	rules := Read("/p", func(path string) []byte {
		return map[string][]byte{"/p/Makefile": []byte(makefile), "/p/more.mk": []byte("out:\n\tx\ninclude more.mk\n")}[path]
	})
	exists := func(path string) bool { return slices.Contains(files, strings.TrimPrefix(path, "/p/")) }
	return slices.DeleteFunc(slices.Clone(files), func(name string) bool { return !rules.Builds("/p/"+name, exists) })
}

func TestWhatAMakefileBuilds(t *testing.T) {
	for name, c := range map[string]struct{ makefile, outputs, sources string }{
		"a rule":              {"out ./d/two: in\n# note\n\n\tcp in out\n", "out d/two", "in"},
		"a recipe in line":    {"out:: in ; cp in out\n", "out", "in"},
		"no recipe":           {"a.h:\nb.h: a.h\nX = 1\n\tx\n", "", "a.h b.h"},
		"a phony target":      {"install:\n\t./install\n.PHONY: install\n", "", "install"},
		"a continued line":    {"one \\\r\n two: in\r\n\tx\r\n", "one two", "in"},
		"variables":           {"D = d\nD ?= e\nS := a.x\nexport S += b.x\nO = $(S:.x=.y) ${S:%.x=$D/%.z}\n$(O): $(S)\n\tx\n", "a.y b.y d/a.z d/b.z", "a.x b.x e/a.z"},
		"an unknown variable": {"S != ls\n$(BUILD)in $(S) $(shell echo a b) out: in\n\tx\n", "out", "in ls a b"},
		"a pattern":           {"%.html: style %.md\n\tx\nout/%.txt: in/%.txt\n\tx\n", "a.html d/b.html out/c.txt", "a.md d/b.md own.html in/c.txt out/own.txt"},
		"a catch-all":         {"%:\n\tx\n", "", "in"},
		"a suffix rule":       {".md.html:\n\tx\n", "a.html", "a.md own.html"},
		"make's own rules":    {"all: a\n", "a a.o", "a.c b.o"},
		"a conditional":       {"out: in\nifdef X\n\tx\nendif\n", "out", "in"},
		"a definition":        {"define X\nin:\n\tx\nendef\n", "", "in"},
		"an include":          {"-include missing more.mk\n", "out", "in"},
	} {
		if got := built(c.makefile, strings.Fields(c.outputs+" "+c.sources)); !slices.Equal(got, strings.Fields(c.outputs)) {
			t.Errorf("%s: builds %q, want %q", name, got, c.outputs)
		}
	}
}

// FuzzRead wants an end to every makefile, and no target that its text cannot have named.
func FuzzRead(f *testing.F) {
	doubling := "V0 = xx\n"
	for i := range 64 {
		doubling += fmt.Sprintf("V%d := $(V%d) $(V%[2]d)\n", i+1, i)
	}
	for _, seed := range []string{doubling + "$(V64):\n\tx\n", "A = " + strings.Repeat("$(A)", 50) + "\n$(A):\n\tx\n", "$(:\n=\n+=\n$"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, makefile string) {
		if got := built(makefile, []string{"q"}); len(got) > 0 && !strings.ContainsAny(makefile, "q%") {
			t.Errorf("builds %q", got)
		}
	})
}
