package standin

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// planted is the secret that must never be seen again.
const planted = "Zq7Xk2Vw9Planted4Jt8"

// The templates have a % where the secret's value goes.
func FuzzDotenv(f *testing.F)     { fuzzFormat(f, Dotenv, "\nAPI_KEY=\"%\"\n") }
func FuzzNpmrc(f *testing.F)      { fuzzFormat(f, Npmrc, "\n//npm.test/:_authToken=\"%\"\n") }
func FuzzYarnrc(f *testing.F)     { fuzzFormat(f, Yarnrc, "\n_authToken \"%\"\n") }
func FuzzYarnrcYAML(f *testing.F) { fuzzFormat(f, YarnrcYAML, "\nnpmAuthToken: %\n") }
func FuzzPip(f *testing.F)        { fuzzFormat(f, Pip, "\n[index]\npassword = %\n") }
func FuzzGH(f *testing.F)         { fuzzFormat(f, GH, "\na.test:\n  oauth_token: %\n") }
func FuzzDocker(f *testing.F)     { fuzzFormat(f, Docker, `"auths":{"a.test":{"auth":%}}`, "{", "}") }
func FuzzMaven(f *testing.F)      { fuzzFormat(f, Maven, "<password>%</password>", "<server>", "</server>") }
func FuzzGradle(f *testing.F)     { fuzzFormat(f, Gradle, "\nstorePassword=%\n") }
func FuzzNetrc(f *testing.F)      { fuzzFormat(f, Netrc, "\nmachine a.test password \"%\"\n") }

// fuzzFormat plants a secret between two fuzzed texts, and splices a third into the stand-in.
// frame is what the template needs around it to be a file.
func fuzzFormat(f *testing.F, format Format, template string, frame ...string) {
	sample := realSample(format)
	opening, closing := "", ""
	if frame != nil {
		opening, closing = frame[0], frame[1]
	}
	f.Add(opening, closing, "", "", uint16(0), uint16(0))
	f.Add(opening, closing, "a \"b\" #c\n<d>\\", "\n", uint16(40), uint16(3))
	pos := 0
	for line := range strings.Lines(sample) {
		f.Add(sample[:pos], sample[pos:], "https://a.test/", line, uint16(pos), uint16(len(line)))
		f.Add(sample[:pos], ","+sample[pos:], "", "", uint16(pos), uint16(5))
		pos += len(line)
	}
	file := fileOf(format)
	s, _ := format.syntax()
	f.Fuzz(func(t *testing.T, before, after, value, inserted string, offset, removed uint16) {
		if s.escape == nil {
			value = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(value + planted + value)
		} else {
			value = s.escape(withNewline(value+planted+value, "\n"), style{quote: `"`})
		}
		withSecret := before + strings.Replace(template, "%", value, 1) + after
		for _, real := range []string{withSecret, before + after} {
			standIn := file.Mask([]byte(real))
			if bytes.Contains(standIn, []byte(planted)) && !strings.Contains(before+after, planted) {
				t.Fatalf("the secret in %q survives in %q", real, standIn)
			}
			checkUnchanged(t, file, []byte(real), standIn)
			start := int(offset) % (len(standIn) + 1)
			end := min(start+int(removed), len(standIn))
			checkEdit(t, file, []byte(real), standIn, slices.Concat(standIn[:start], []byte(inserted), standIn[end:]))
		}
	})
}

func checkUnchanged(t *testing.T, file File, real, standIn []byte) {
	if got, err := file.Apply(Change{Base: standIn, Staged: standIn}, real, Secrets{}); err != nil || !bytes.Equal(got, real) {
		t.Fatalf("an unchanged stand-in turned %q into %q, %v", real, got, err)
	}
	// Apply has a short cut for equal bytes, but the merge itself must keep every byte as well.
	if m, ok := file.mask(real); ok {
		got, err := merge(file.Format, Change{Base: standIn, Staged: standIn}, m.doc, &restorer{host: m})
		if err != nil || !bytes.Equal(got, real) {
			t.Fatalf("merging no change turned %q into %q, %v", real, got, err)
		}
	}
}

func checkEdit(t *testing.T, file File, real, base, staged []byte) {
	for _, force := range []bool{false, true} {
		got, err := file.Apply(Change{Base: base, Staged: staged, Force: force}, real, Secrets{})
		switch {
		case bytes.Contains(staged, []byte(planted)):
		case err != nil && strings.Contains(err.Error(), planted):
			t.Fatalf("the secret is in the error %q", err)
		case bytes.Contains(file.Mask(got), []byte(planted)):
			t.Fatalf("staging %q over %q brings the secret into the stand-in", staged, real)
		}
		if HasPlaceholder(got) && !HasPlaceholder(real) {
			t.Fatalf("staging %q over %q leaves a placeholder in %q", staged, real, got)
		}
	}
}
