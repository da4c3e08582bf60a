package standin

import (
	"regexp"
	"testing"
)

func TestOnlyLoginsAreHiddenAndAnEditKeepsThem(t *testing.T) {
	placeholder := regexp.MustCompile(`escrow[0-9a-f]+`)
	for _, test := range []struct {
		format     Format
		real, want string
	}{
		{URLs, "url = 'https://me:p@ss@a.test:8443/simple' # https://me:old@a.test\r\n", "url = 'https://me:X@a.test:8443/simple' # https://me:X@a.test\r\n"},
		{URLs, `urls = ["https://k7Qm2Xw9Lp4Zr8Tn3Vb6@a.test", "https://me@b.test/@scope"]` + "\n", `urls = ["https://X@a.test", "https://me@b.test/@scope"]` + "\n"},
		{CargoConfig, "a = { token = 'one', index = \"https://me:two@a.test\" }\ntoken=\"Bearer three\"\n", "a = { token = 'X', index = \"https://me:X@a.test\" }\ntoken=\"X\"\n"},
		{Shell([]string{InURLs}), "export A=https://me:one@a.test B=\"https://me:$B@b.test\"\n", "export A=https://me:X@a.test B=\"https://me:$B@b.test\"\n"},
	} {
		file := File{Format: test.format, Path: "settings", Seed: "seed"}
		shown := string(file.Mask([]byte(test.real)))
		if got := placeholder.ReplaceAllString(shown, "X"); got != test.want {
			t.Errorf("%q is shown as %q, want %q", test.real, got, test.want)
		}
		change := Change{Base: []byte(shown), Staged: []byte(shown + "# more\n")}
		if got, err := file.Apply(change, []byte(test.real), Secrets{}); err != nil || string(got) != test.real+"# more\n" {
			t.Errorf("an edit of %q gave %q, %v", test.real, got, err)
		}
	}
}
