package standin

import (
	"bytes"
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

func fileOf(format Format) File { return File{Format: format, Path: "/project/file"} }

func TestMaskSamples(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		}
	}
	savings := map[string]func(string) string{
		"CRLF":     func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"BOM":      func(text string) string { return "\xef\xbb\xbf" + text },
		"UTF-16LE": utf16(unicode.LittleEndian),
		"UTF-16BE": utf16(unicode.BigEndian),
		"unended":  func(text string) string { return strings.TrimSuffix(text, "\n") },
		"Latin-1":  func(text string) string { return strings.ReplaceAll(text, "madeup-old", "caf\xe9") },
		"rotated": func(text string) string {
			return strings.NewReplacer("madeup-token", "other", "Zq7Xk2", "Bn5Rt8").Replace(text)
		},
		"unchanged": func(text string) string { return text },
	}
	for _, format := range Formats() {
		t.Run(string(format), func(t *testing.T) {
			standIn := fileOf(format).Mask([]byte(realSample(format)))
			if diff := cmp.Diff(wanted(samples[format]), starred(standIn)); diff != "" {
				t.Fatalf("(-want +got)\n%s", diff)
			}
			for name, save := range savings {
				if got := fileOf(format).Mask([]byte(save(realSample(format)))); string(got) != save(string(standIn)) {
					t.Errorf("%s: got %q", name, got)
				}
			}
		})
	}
}

func TestMaskValues(t *testing.T) {
	for format, lines := range map[Format][]string{
		Dotenv: {
			"DEBUG=1", "WORKERS=4", "RATIO=0.25", "JWT_EXPIRES_IN=7d", "USE_TOKEN=false", "LANG=en_US.UTF-8", "DB_HOST=db.example.com",
			"PGSSLMODE=", "apiBaseUrl=", "A=$OTHER", "A=${HOST}:${PORT}", "A=http://[::1]:8080", "A=mongodb://a.test:1,b.test:2/",
			"A=postgres://${USER}:${PASS}@${HOST}:${PORT}/${DB}", "TOKEN_URL=https://login.example.com/«oauth/token»",
			"PASSWORD=«true»", "PASSWORD=«production»", "PASSWORD=«$MADEUP»", "DBPASS=«1234»", "ACCESS_CODE=«4711»", "A=«123456»",
			"NODE_ENV=«productionAPI_KEY=madeup»", "HOST=«alice:madeup@example.com»", "A=«madeup#tail»", "A=«#madeup»",
			"A=«${B}madeup»", `A='«C:\madeup\»'`, `A=«"{"a":"madeup"}"»`, `A="«made\"up»"`, "A=‹ # madeup›",
			"CLIENT_SECRET=«https://madeup.example.com»", "WEBHOOK_URL=https://«zq7xk2vw9madeup4.example.com/»",
			"A=redis://:«madeup»@cache.test:6379", "A=https://example.com/#«madeup»", "A=sqlite:///«data/madeup.db»",
			"A=postgres://«app:123/madeup@db.test/shop»", "A=postgres://«app:made@up/pw@db.test»",
			"A=jdbc:sqlserver://db.test:1433;«password=madeup»", "«Zq7Xk2Vw9Madeup4»=«madeup»",
		},
		Npmrc: {
			"proxy=«alice»:«madeup»@proxy.test:8080", "proxy=false", "proxy=«madeup»", "proxy=http://«alice:123#madeup@proxy.test»", "registry=https://npm.test/?«key=madeup»",
			"registry=https://npm.test/@acme/", "registry=https://npm.test/F/feed/auth/«madeup»/npm/",
			"registry=https://npm.test/«0f8fad5b-d9cb-469f-a165-70867728950e»/", "save-exact=true‹;madeup›",
			"registry=https://npm.test///npm.test/«:_authToken=madeup»", "tag=«latest_authToken=madeup»",
			"//«alice»:«madeup»@npm.test/:always-auth=true", "otp=«123456»", "_authToken=«1234»",
			"electron_mirror=https://mirror.test/mirrors/electron/",
			`ca[]="-----BEGIN CERTIFICATE-----\nbWFkZXVw\n-----END CERTIFICATE-----"`,
			`cert="«-----BEGIN CERTIFICATE-----\nbWFkZXVw\n-----END CERTIFICATE-----\nmadeup»"`,
			`key="«-----BEGIN PRIVATE KEY-----\nbWFkZXVw\n-----END PRIVATE KEY-----»"`,
		},
		Pip:        {"[a]\ntrusted-host = «a.test\n  password: madeup»", "[a]\nusername = «alice\n  madeup»"},
		YarnrcYAML: {"---\nplugins:\n- path: a.cjs\n  spec: \"@acme/a\"\n", "vendor:\n  cache: «madeup»\n", "a: [«madeup», {b: «madeup»}]", "{}"},
		Docker:     {`{"auths":{"https://«a»:«madeup»@r.test":{}}}`, `{"credsStore":"desktop"}`},
		Gradle:     {"org.gradle.jvmargs=-javaagent:/a.jar=«madeup» «madeup»", "hookUrl=https://a.test/«madeup»", "storePassword=«123»"},
		Netrc:      {"machine a.test password «#madeup»", "machine a.test\npassword\n«madeup»‹ # madeup›"},
	} {
		for _, line := range lines {
			real := strings.NewReplacer("«", "", "»", "", "‹", "", "›", "").Replace(line)
			if got := starred(fileOf(format).Mask([]byte(real))); got != wanted(line) {
				t.Errorf("%s: %q became %q, want %q", format, real, got, wanted(line))
			}
		}
	}
}

func TestMaskSpellsValuesAgain(t *testing.T) {
	for _, test := range []struct {
		format     Format
		real, want string
	}{
		{YarnrcYAML, "nodeLinker: >- # madeup\n  pnp\nkey: |\n  madeup\n  # madeup\nb: 1\n", "nodeLinker: \"pnp\"\nkey: \"★\"\nb: 1\n"},
		{GH, "a: made\n  up\n", "a: ★\n"},
		{Maven, "<settings><localRepository>/a<!-- madeup -->/b</localRepository></settings>", "<settings><localRepository>/a/b</localRepository></settings>"},
		{Gradle, "repoUrl=https\\://a.test/\\\n  maven2\n", "repoUrl=https://a.test/maven2\n"},
		{Docker, `{"pin": 1234}`, `{"pin": "★"}`},
	} {
		if got := starred(fileOf(test.format).Mask([]byte(test.real))); got != test.want {
			t.Errorf("%s: %q became %q, want %q", test.format, test.real, got, test.want)
		}
	}
}

func TestWhatIsNotUnderstoodHasAnEmptyStandIn(t *testing.T) {
	for format, files := range map[Format][]string{
		Dotenv: {
			"KEY=-----BEGIN KEY-----\nMADEUP=\n", "KEY=bWFkZXVw\nbWFkZXVwbWFkZXVwbWE=\n", "KEY=bWFkZXVw\nbQ==\n", "A=1\nmadeup\n",
			"A=1\nmade up\n", "A=\"madeup\nB=1\n", "A=1\nalice:madeup\n", "A\x00=\x001\x00", "\xff\xfeA\x00=\x00\x00\xd8",
			"A=1\n" + strings.Repeat("#", MaxSize),
		},
		Npmrc:      {"key=bWFkZXVw\nbWFkZXVwbWFkZXVwbWE=\n", "fund=false\nmadeup\n", "[madeup]\n"},
		Yarnrc:     {"madeup\n", "password made up\n"},
		YarnrcYAML: {"madeup", "a: 1\n---\nmadeup", "a: &madeup 1\n", "a: !madeup 1\n", "? madeup\n", "a: {madeup}"},
		Pip:        {"password = madeup\n", "[a]\nmadeup\n", "[a] madeup\n"},
		Docker:     {`{} "madeup"`, `["madeup"]`, "{// madeup\n}"},
		Maven:      {"<a>madeup<b/></a>", `<a token="madeup"/>`, `<!DOCTYPE a [<!ENTITY b "madeup">]><a/>`, "<a/>madeup", "<a>"},
		Gradle:     {"a=1\nmadeup\n", "a=1\nmade up\n", "a=\\u12"},
		Netrc:      {"machine a.test password made up\n", "password madeup\n", "machine a.test login password madeup"},
		"other":    {"A=1\n"},
	} {
		for _, real := range files {
			if got := fileOf(format).Mask([]byte(real)); len(got) > 0 {
				t.Errorf("%s: %.60q became %.60q", format, real, got)
			}
		}
	}
}

func TestExampleValuesAreShown(t *testing.T) {
	f := File{Format: Dotenv, Examples: [][]byte{[]byte("not a dotenv file"), []byte("NAME='My Shop'\nKEY=changeme\n")}}
	got := starred(f.Mask([]byte("NAME=\"My Shop\"\nKEY=madeup\nOTHER=changeme\n")))
	if want := "NAME=\"My Shop\"\nKEY=★\nOTHER=★\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPlaceholdersDifferByPathKeyAndOrdinal(t *testing.T) {
	seen := map[string]bool{}
	for _, path := range []string{"a/.env", "b/.env"} {
		standIn := string(File{Format: Dotenv, Path: path}.Mask([]byte("A=madeup\nA=madeup\nB=x://madeup:madeup@h/madeup\n")))
		for _, place := range placeholdersIn(standIn) {
			seen[place.of(standIn)] = true
		}
	}
	if len(seen) != 10 {
		t.Errorf("got %d different placeholders, want 10", len(seen))
	}
}

func TestEncodedPlaceholders(t *testing.T) {
	for key, colons := range map[string]int{"_auth": 1, "_password": 0} {
		standIn := fileOf(Npmrc).Mask([]byte(key + "=bWFkZXVw"))
		decoded, err := base64.StdEncoding.DecodeString(string(standIn[len(key)+1:]))
		if err != nil || !HasPlaceholder(decoded) || bytes.Count(decoded, []byte(":")) != colons {
			t.Errorf("%s decodes to %q, %v", standIn, decoded, err)
		}
	}
}

func TestTokensInPathsAreToldFromNames(t *testing.T) {
	for name := range strings.FieldsSeq(`npm-virtual maven2 libs-release-local _packaging v4 +simple k8s-npm-repo rocm5.4.2 MyCompany
		pypi_prd_store artifactory api.v2 thirdparty PlatformTeam npmjs-proxy x86_64 jcenter plugins-snapshot`) {
		if !isHarmlessSegment("", name) {
			t.Errorf("%s is taken for a token", name)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, kind := range []struct {
		alphabet string
		size     int
	}{{alphanumeric, 16}, {alphanumeric + "-_", 20}, {hexDigits, 32}, {lowers + decimals, 20}} {
		const tries = 20000
		missed := 0
		for range tries {
			token := make([]byte, kind.size)
			for i := range token {
				token[i] = kind.alphabet[random.IntN(len(kind.alphabet))]
			}
			if isHarmlessSegment("", string(token)) {
				missed++
			}
		}
		t.Logf("%d of %d tokens of %d characters out of %d pass for names", missed, tries, kind.size, len(kind.alphabet))
		if missed > tries/1000 {
			t.Error("that is too many")
		}
	}
}

func TestAWordOnALineOfItsOwnIsNotShownAndNotLost(t *testing.T) {
	file, real := fileOf(Dotenv), []byte("PORT=1\nHUNTER2 # the old one\n")
	base := file.Mask(real)
	if string(base) != "PORT=1\n" {
		t.Fatalf("the stand-in is %q", base)
	}
	got, err := file.Apply(Change{Base: base, Staged: []byte("PORT=2\n")}, real, Secrets{})
	if err != nil || string(got) != "PORT=2\nHUNTER2 # the old one\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
