package standin

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// applyTest is one change. In staged, ★1 is the first placeholder of the real file's stand-in.
type applyTest struct {
	name               string
	format             Format
	real, host, staged string // host is what the host has made of real since, if anything
	unsure, force      bool
	want               string
	fault              fault
	keys               []string
}

var numberedStar = regexp.MustCompile(`★\d`)

func fill(text string, standIn []byte) []byte {
	places := placeholdersIn(string(standIn))
	return []byte(numberedStar.ReplaceAllStringFunc(text, func(star string) string {
		n, _ := strconv.Atoi(strings.TrimPrefix(star, "★"))
		return places[n-1].of(string(standIn))
	}))
}

func runApplyTests(t *testing.T, tests []applyTest) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if test.format == "" {
				test.format = Dotenv
			}
			f, real := fileOf(test.format), test.real
			base := f.Mask([]byte(real))
			if test.host != "" {
				real = test.host
			}
			change := Change{Base: base, Staged: fill(test.staged, base), HostChanged: test.host != "", Unsure: test.unsure, Force: test.force}
			got, err := f.Apply(change, []byte(real), Secrets{})
			if test.fault == noFault {
				if diff := cmp.Diff(test.want, string(got)); err != nil || diff != "" {
					t.Fatalf("%v (-want +got)\n%s", err, diff)
				}
				return
			}
			conflict, ok := errors.AsType[*ConflictError](err)
			if !ok || conflict.Reason != test.fault.String() || !slices.Equal(conflict.Keys, test.keys) || strings.Contains(err.Error(), "madeup") {
				t.Fatalf("got %q, %v; want %v: %v", got, err, test.keys, test.fault)
			}
		})
	}
}

func TestApplyEdits(t *testing.T) {
	runApplyTests(t, []applyTest{
		{name: "change in place", real: "# top\r\nexport PORT = 1 # why\r\nKEY='madeup'", staged: "PORT=2\nKEY=★1\n", want: "# top\r\nexport PORT = 2 # why\r\nKEY='madeup'"},
		{name: "add with a comment", real: "KEY=madeup", staged: "KEY=★1\n\n# new\nB=2 # two\n", want: "KEY=madeup\n\n# new\nB=2 # two\n"},
		{name: "add in the middle", real: "A=1\n# about C\nC=3\n", staged: "A=1\nB=2\nC=3\n", want: "A=1\nB=2\n# about C\nC=3\n"},
		{name: "remove", real: "A=1\n# kept\nKEY=\"made\nup\"\nC=3\n", staged: "A=1\nC=3\n", want: "A=1\n# kept\nC=3\n"},
		{name: "fill in", real: "A= # needed\nB=\n", staged: "A=1\nB=2\n", want: "A=1 # needed\nB=2\n"},
		{name: "rename", real: "# why\nKEY='made$up'\nA=1\n", staged: "NEW_KEY=\"★1\"\nA=1\n", want: "# why\nNEW_KEY='made$up'\nA=1\n"},
		{name: "swap", real: "A=madeup1\nB=madeup2\n", staged: "A=★2\nB=★1\n", want: "A=madeup2\nB=madeup1\n"},
		{name: "edit a port", real: "DB=x://app:made%40up@h:1/db\n", staged: "DB=x://★1:★2@h:2/★3\n", want: "DB=x://app:made%40up@h:2/db\n"},
		{name: "comment out", real: "KEY=\"made\nup\"\n", staged: "# KEY=★1\n", want: "# KEY=made\\nup\n"},
		{name: "reorder and requote", real: "A=1 # one\nKEY=madeup\n", staged: "KEY=\"★1\"\nA='1'\n", want: "A=1 # one\nKEY=madeup\n"},
		{name: "UTF-16", real: "\xff\xfeA\x00=\x001\x00", staged: "A=2", want: "\xff\xfeA\x00=\x002\x00"},
		{name: "new file", staged: "\n\n  # new\r\nA = 1", want: "\n\n  # new\nA = 1"},
		{name: "mention of the project", real: "A=1\n", staged: "A=escrow-plugin\n", want: "A=escrow-plugin\n"},
		{
			name: "npm moves a key", format: Npmrc, real: "; why\n_auth=bWFkZTp1cA==\n",
			staged: "//npm.test/:_auth=\"★1\"\n", want: "; why\n//npm.test/:_auth=\"bWFkZTp1cA==\"\n",
		},
		{
			name: "token in a key", format: Npmrc, real: "//npm.test/Zq7Xk2Vw9Madeup4/:always-auth=true\n",
			staged: "//npm.test/★1/:always-auth=false\n//npm.test/★1/:username=bob\n",
			want:   "//npm.test/Zq7Xk2Vw9Madeup4/:always-auth=false\n//npm.test/Zq7Xk2Vw9Madeup4/:username=bob\n",
		},
		{name: "yarn 1", format: Yarnrc, real: "# top\n_authToken madeup\n", staged: "_authToken \"★1\"\ntag next\n", want: "# top\n_authToken madeup\ntag next\n"},
		{
			name: "YAML with other indentation", format: GH, real: "a.test:\n  user: alice # me\n  oauth_token: madeup\n",
			staged: "a.test:\n    oauth_token: ★1\n    users:\n        alice:\n            oauth_token: ★1\n    user: bob\n",
			want:   "a.test:\n  user: bob # me\n  oauth_token: madeup\n  users:\n      alice:\n          oauth_token: madeup\n",
		},
		{name: "YAML emptied", format: YarnrcYAML, real: "npmScopes:\n  a:\n    x: 1\nb: 1\n", staged: "npmScopes: {}\nb: 1\n", want: "npmScopes: {}\nb: 1\n"},
		{name: "YAML filled", format: GH, real: "{}\n", staged: "a.test:\n    user: bob\n", want: "a.test:\n    user: bob\n"},
		{name: "YAML list", format: YarnrcYAML, real: "a:\n- 'made: up'\n# end\n", staged: "a:\n  - ★1\n  - b\n", want: "a:\n  - \"made: up\"\n  - b\n# end\n"},
		{
			name: "pip", format: Pip, real: "[a]\n  password = madeup\n# about b\n[b]\n",
			staged: "[a]\npassword = ★1\ntimeout = 5\n\n[b]\nx = 1\n\n[c]\ny = 2\n",
			want:   "[a]\n  password = madeup\n  timeout = 5\n# about b\n[b]\nx = 1\n\n[c]\ny = 2\n",
		},
		{
			name: "JSON", format: Docker, real: `{"auths": {"a.test": {"auth": "bWFkZTp1cA=="}, "b.test": {"auth": "bWFkZTp1cDI="}} , "x": 1}`,
			staged: `{"x":1,"auths":{"b.test":{"auth":"★2"},"c.test":{"auth":"★1"}}}`,
			want:   `{"auths": { "b.test": {"auth": "bWFkZTp1cDI="},"c.test":{"auth":"bWFkZTp1cA=="}} , "x": 1}`,
		},
		{
			name: "XML", format: Maven, real: "<settings>\n\t<servers>\n\t\t<!-- why -->\n\t\t<server><id>a</id><password>made&lt;up</password></server>\n\t</servers>\n\t<mirrors/>\n</settings>\n",
			staged: "<settings>\n <servers>\n  <server><id>b</id><password>★1</password></server>\n  <server><id>a</id><password>★1</password></server>\n </servers>\n <mirrors>\n  <mirror/>\n </mirrors>\n</settings>\n",
			want:   "<settings>\n\t<servers>\n\t\t<server><id>b</id><password>made&lt;up</password></server>\n\t\t<!-- why -->\n\t\t<server><id>a</id><password>made&lt;up</password></server>\n\t</servers>\n\t<mirrors>\n\t <mirror/>\n\t</mirrors>\n</settings>\n",
		},
		{
			name: "JVM arguments", format: Gradle, real: "org.gradle.jvmargs=-Xmx1g \\\n  -Dpassword=made\\\\up\n",
			staged: "org.gradle.jvmargs=-Xmx2g -Dpassword=★1\n", want: "org.gradle.jvmargs=-Xmx2g -Dpassword=made\\\\up\n",
		},
		{
			name: "netrc", format: Netrc, real: "machine a.test login alice password madeup # why\ndefault login x\n",
			staged: "machine a.test login bob password ★1\nmachine b.test password ★1\ndefault login x\n",
			want:   "machine a.test login bob password madeup # why\nmachine b.test password madeup\ndefault login x\n",
		},
	})
}

func TestApplyBesideTheHost(t *testing.T) {
	const real, rotated = "A=1\nKEY=madeup\n", "A=1\nKEY=madeup2\n"
	a, key := []string{"A"}, []string{"KEY"}
	runApplyTests(t, []applyTest{
		{name: "both add", real: real, host: real + "H=1\n", staged: "A=1\nKEY=★1\nS=1\n", want: real + "H=1\nS=1\n"},
		{name: "adjacent changes", real: real, host: rotated, staged: "A=2\nKEY=★1\n", want: "A=2\nKEY=madeup2\n"},
		{name: "same change", real: "A=1\n", host: "A='2'\n", staged: "A=2\n", want: "A='2'\n"},
		{name: "same secret", real: "A=1\n", host: real, staged: real, want: real},
		{name: "different changes", real: "A=1\n", host: "A=2\n", staged: "A=3\n", fault: bothChanged, keys: a},
		{name: "different changes, forced", real: "A=1\n", host: "A=2\n", staged: "A=3\n", force: true, want: "A=3\n"},
		{name: "changed and removed", real: "A=1\n", host: "A=2\n", staged: "", fault: bothChanged, keys: a},
		{name: "repeated key", real: "A=1\nA=2\n", host: "A=2\n", staged: "A=1\n", fault: bothChanged, keys: a},
		{name: "secret replaced", real: real, staged: "A=1\nKEY=new\n", want: "A=1\nKEY=new\n"},
		{name: "rotated secret replaced", real: real, host: rotated, staged: "A=1\nKEY=new\n", fault: mayBeRotated, keys: key},
		{name: "rotated secret removed", real: real, host: rotated, staged: "A=1\n", fault: mayBeRotated, keys: key},
		{name: "rotated secret renamed", real: real, host: rotated, staged: "A=1\nNEW=★1\n", want: "A=1\nNEW=madeup2\n"},
		{name: "unsure addition", real: real, staged: "A=1\nKEY=★1\nB=1\n", unsure: true, want: real + "B=1\n"},
		{name: "unsure removal", real: real, staged: "KEY=★1\n", unsure: true, fault: mayBeStale, keys: a},
		{
			name: "host logs out, sandbox logs in", format: Docker, real: `{"auths":{"a.test":{"auth":"bWFkZTp1cA=="}}}`, host: `{"auths":{}}`,
			staged: `{"auths":{"a.test":{"auth":"★1"},"b.test":{}}}`, want: `{"auths":{"b.test":{}}}`,
		},
		{
			name: "nested key", format: Pip, real: "[a]\nx = 1\n", host: "[a]\nx = 2\n", staged: "[a]\nx = 3\n",
			fault: bothChanged, keys: []string{"a.x"},
		},
	})
}

func TestApplyRefuses(t *testing.T) {
	const real = "A=1\nKEY=madeup\n"
	key := []string{"KEY"}
	runApplyTests(t, []applyTest{
		{name: "unknown", real: real, staged: "A=1\nKEY=escrow-placeholder-000000000000\n", fault: unknownPlaceholder, keys: key},
		{name: "cut short", real: real, staged: "A=1\nKEY=escrow-plac\n", fault: unknownPlaceholder, keys: key},
		{name: "head cut off", real: real, staged: "A=1\nKEY=holder-000000000000\n", fault: unknownPlaceholder, keys: key},
		{name: "upper case", real: real, staged: "A=1\nKEY=ESCROW_PLACEHOLDER_0\n", fault: unknownPlaceholder, keys: key},
		{name: "too long", real: real, staged: "A=1\nKEY=★1a\n", fault: unknownPlaceholder, keys: key},
		{name: "encoded again", real: real, staged: "A=1\nKEY=YTplc2Nyb3ctcGxhY2Vob2xkZXItMDAw\n", fault: unknownPlaceholder, keys: key},
		{name: "damaged, forced", real: real, staged: "A=2\nKEY=escrow-placeholder-0\nB=escrow-placeholder-1\n", force: true, want: "A=2\nKEY=madeup\n"},
		{name: "unknown in a comment", real: real, staged: "A=1\nKEY=★1\n# escrow-placeholder-000000000000\n", want: real},
		{name: "moved into a host", real: real, staged: "A=https://★1.example.com\nKEY=★1\n", force: true, fault: exposed, keys: []string{"A"}},
		{name: "moved into a name", real: real, staged: "A=1\nKEY=★1\n★1=1\n", fault: exposed, keys: []string{string(fill("★1", fileOf(Dotenv).Mask([]byte(real))))}},
		{name: "quotes disagree", real: "KEY='made$up'\n", staged: "KEY=\"${A}★1\"\n", fault: unwritable, keys: key},
		{name: "staged is unparsed", real: real, staged: "not understood\n", force: true, fault: stagedUnparsed},
	})
}

func TestApplyToUnparsedFile(t *testing.T) {
	const real = "KEY=madeup\r\nnot understood"
	runApplyTests(t, []applyTest{
		{name: "append", real: real, staged: "# new\nA=1\n", want: real + "\r\n# new\r\nA=1\r\n"},
		{name: "override", real: real, staged: "KEY=1\n", fault: bothChanged, keys: []string{"KEY"}},
		{name: "override, forced", real: real, staged: "KEY=1\n", force: true, want: real + "\r\nKEY=1\r\n"},
		{name: "broken since", real: "KEY=madeup\n", host: real, staged: "A=1\n", fault: realUnparsed, keys: []string{"KEY"}},
		{name: "JSON", format: Docker, real: "{madeup", staged: `{"a":1}`, fault: realUnparsed},
	})
}

func TestApplyMovedFile(t *testing.T) {
	for _, format := range Formats() {
		from, to, real := fileOf(format), File{Format: format, Path: "/elsewhere"}, []byte(realSample(format))
		change := Change{Staged: from.Mask(real)}
		if got, err := to.Apply(change, nil, Secrets{}); err == nil {
			t.Errorf("%s: without the secrets, got %q", format, got)
		}
		var others Secrets
		others.Add(from, real)
		got, err := to.Apply(change, nil, others)
		d, _ := format.read(real)
		if err != nil || !format.readsAs(string(got), d.root.entries(realText)) {
			t.Errorf("%s: got %q, %v", format, got, err)
		}
	}
}

func TestMerge(t *testing.T) {
	f := fileOf(Dotenv)
	base := f.Mask([]byte("A=1\nKEY=madeup\n"))
	merged, ok := f.Merge(base, fill("A=2\nKEY=★1\nH=1\n", base), fill("A=1\nNEW=★1\n# why\nS=1\n", base))
	if want := fill("A=2\nNEW=★1\nH=1\n# why\nS=1\n", base); !ok || string(merged) != string(want) {
		t.Errorf("got %q, %v; want %q", merged, ok, want)
	}
	for _, staged := range []string{"A=3\n", "not understood\n"} {
		if merged, ok := f.Merge([]byte("A=1\n"), []byte("A=2\n"), []byte(staged)); ok {
			t.Errorf("%q merged to %q", staged, merged)
		}
	}
}
