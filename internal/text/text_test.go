package text

import "testing"

func TestEscapeLeavesNothingForATerminalToObey(t *testing.T) {
	for untrusted, want := range map[string]string{
		"café 日本":       "café 日本",
		"a\x1b[2Jb":     `a\x1b[2Jb`,
		"two\nlines\r":  `two\nlines\r`,
		"bad\xffbyte":   `bad\xffbyte`,
		"csi\u009b":     `csi\u009b`,
		"bidi\u202etxt": `bidi\u202etxt`,
	} {
		if got := Escape(untrusted); got != want {
			t.Errorf("Escape(%q) = %q, want %q", untrusted, got, want)
		}
	}
	if got := EscapeLines("a\tb\x07\nc"); got != "a\tb\\x07\nc" {
		t.Errorf("EscapeLines = %q", got)
	}
}

func TestShellJoinQuotesOnlyWhatNeedsIt(t *testing.T) {
	got := ShellJoin("sh", "-c", "echo 'hi' > a", "")
	if want := `sh -c 'echo '\''hi'\'' > a' ''`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSizeNeverRoundsUpToAThousand(t *testing.T) {
	for bytes, want := range map[int64]string{999: "999 B", 1000: "1.0 kB", 999_949: "999.9 kB", 999_950: "1.0 MB", 999_999_999: "1.0 GB", 1<<63 - 1: "9.2 EB"} {
		if got := Size(bytes); got != want {
			t.Errorf("Size(%d) = %s, want %s", bytes, got, want)
		}
	}
}
