package standin

import (
	"regexp"
	"strings"
	"testing"
)

func TestShapedPlaceholderLooksLikeItsSecret(t *testing.T) {
	for real, shape := range map[string]string{
		"sk-ant-api03-Zq81mVt4Xc0Lw6Hb2RkJ9sYd_-AA":  `sk-ant-api03-escrow[0-9a-f]{22}`,
		"ghp_Zq81mVt4Xc0Lw6Hb2RkJ9sYdZq81mVt4Xc0L":   `ghp_escrow[0-9a-f]{30}`,
		"AIzaZq81mVt4Xc0Lw6Hb2RkJ9sYd":               `AIzaescrow[0-9a-f]{18}`,
		"0123456789abcdef0123456789abcdef":           `e5c20e5c[0-9a-f]{24}`,
		"01234567-89ab-4def-8123-456789abcdef":       `e5c20e5c-[0-9a-f]{4}-4[0-9a-f]{3}-8[0-9a-f]{3}-[0-9a-f]{12}`,
		"eyJhbGci.eyJleHAi.c2lnbmF0dXJlLW9mLWl0LW9r": `eyJhbGci\.eyJleHAi\.escrow[0-9a-f]{18}`,
		"Zq81mVt4Xc0Lw6Hb2RkJ9s==":                   `escrow[0-9a-f]{16}==`,
		"the-correct-horse-battery":                  `escrow[0-9a-f]{19}`,
		"pw":                                         `escrow[0-9a-f]{12}`,
	} {
		got := Shaped("seed", "name", real)
		if !regexp.MustCompile("^"+shape+"$").MatchString(got) || !HasPlaceholder([]byte("key="+got)) || HasPlaceholder([]byte(real)) {
			t.Errorf("%s has the placeholder %s", real, got)
		}
		if got == Shaped("other", "name", real) || got == Shaped("seed", "other", real) {
			t.Errorf("%s is the same for another session or name", got)
		}
	}
}

func TestUsableSecretsAreAsAProgramSendsThem(t *testing.T) {
	const real = "registry=https://me:p%40ss-0123@r.test/\n//r.test/:_password=aHVudGVyMg==\n//r.test/:_auth=bWU6cHc=\n//r.test/:_authToken=tok-0123456789\n//o.test/:_authToken=other-0123\n"
	file := File{Format: Npmrc, Path: "/.npmrc", Seed: "seed"}
	settings, _ := file.Settings([]byte(real))
	var values []string
	for _, setting := range settings[:4] {
		for _, secret := range setting.Secrets {
			file.Usable = append(file.Usable, secret.Key)
			values = append(values, secret.Value+map[bool]string{true: " (a name)"}[secret.IsName])
		}
	}
	if got, want := strings.Join(values, ", "), "me (a name), p@ss-0123, hunter2, bWU6cHc=, tok-0123456789"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	shown := string(file.Mask([]byte(real)))
	if strings.Count(shown, prefix) != 1 || !strings.Contains(shown, settings[3].Secrets[0].Placeholder) {
		t.Errorf("the stand-in is:\n%s", shown)
	}
	// The policy of the commit need not be that of the run.
	file.Usable = nil
	applied, err := file.Apply(Change{Base: []byte(shown), Staged: []byte(strings.ReplaceAll(shown, "//r.test/:", "//new.test/:"))}, []byte(real), Secrets{})
	for line := range strings.Lines(strings.ReplaceAll(real, "//r.test/:", "//new.test/:")) {
		if !strings.Contains(string(applied), line) {
			t.Errorf("%q is not in %q (%v)", line, applied, err)
		}
	}
}

func TestShellFileHidesOnlyTheValuesOfItsVariables(t *testing.T) {
	const real = "# KEY=old-0123\r\nexport KEY=\"new 0123\"; MY_KEY=mine\nset -gx KEY 'fi$h'\nKEY=$(pass show key) run KEY\n\nalias l=ls\n"
	file := File{Format: Shell([]string{"KEY"}), Path: "/.bashrc", Seed: "seed"}
	base := string(file.Mask([]byte(real)))
	if got := regexp.MustCompile(`escrow[0-9a-f]{12}`).ReplaceAllString(base, "P"); got != "# KEY=P\r\nexport KEY=\"P\"; MY_KEY=mine\nset -gx KEY 'P'\nKEY=$(pass show key) run KEY\n\nalias l=ls\n" {
		t.Fatalf("the stand-in is %q", base)
	}
	rotated := strings.Replace(real, "new 0123", "newer-01234567890123456789", 1)
	for _, c := range []struct{ from, to, want string }{
		{"l=ls", "l='ls -l'", strings.Replace(rotated, "l=ls", "l='ls -l'", 1)},
		{"l=ls", "l=" + Placeholders([]byte(base))[0], "moved from its own key"},
		{Placeholders([]byte(base))[1], "theirs", "you changed the same lines"},
	} {
		got, err := file.Apply(Change{Base: []byte(base), Staged: []byte(strings.Replace(base, c.from, c.to, 1)), HostChanged: true}, []byte(rotated), Secrets{})
		if string(got) != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s to %s gives %q, %v; want %q", c.from, c.to, got, err, c.want)
		}
	}
}
