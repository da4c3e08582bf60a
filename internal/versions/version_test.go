package versions

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/tree"
)

func TestUnreadContentsEqualNothing(t *testing.T) {
	unread := Outline(tree.Stat{Type: tree.File, Mode: 0o644})
	read := unread.WithContents("/f", nil)
	executable := read
	executable.Mode = 0o755
	if unread.Equal(unread) || !read.Equal(read) || read.Equal(executable) || !read.SameContents(executable) { //nolint:gocritic // with itself, on purpose
		t.Errorf("%+v, %+v and %+v compare wrongly", unread, read, executable)
	}
}

func TestMerge(t *testing.T) {
	s := OpenStore(t.TempDir(), t.TempDir())
	defer s.Close()
	version := func(text string) Version {
		lines, isExecutable := strings.CutSuffix(text, "*")
		v, err := s.AddFile("/f", 0o644, []byte(strings.ReplaceAll(lines, ",", "\n")))
		if err != nil {
			t.Fatal(err)
		}
		if isExecutable {
			v.Mode = 0o755
		}
		return v
	}
	for _, test := range []struct{ host, staged, want string }{
		{"h,2,3,", "1,2,x,", "h,2,x,"},
		{"1,2,3,*", "1,2,x,", "1,2,x,*"},
		{"h,2,3,", "1,2,3,*", "h,2,3,*"},
		{"h,2,3,", "h,2,3,", "h,2,3,"},
		{"h,2,3,", "x,2,3,", ""},
		{"h,2,3,", "1,2,\x00,", ""},
	} {
		merged, ok, err := s.Merge("/f", version("1,2,3,"), version(test.host), version(test.staged))
		if err != nil || ok != (test.want != "") || ok && (!merged.Equal(version(test.want)) || !merged.IsStored()) {
			t.Errorf("%q gives %+v, %v and %v", test, merged, ok, err)
		}
	}
}
