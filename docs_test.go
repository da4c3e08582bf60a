// These tests keep the manual true. They are here because only this directory can embed all of it.
package escrow_test

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/cli"
	"github.com/escrow/escrow/internal/testenv"
	"github.com/escrow/escrow/internal/text"
)

//go:embed README.md docs
var manual embed.FS

func TestMain(m *testing.M) { harness.Main(m) }

func eachPage(t *testing.T, check func(t *testing.T, name, page string)) {
	t.Helper()
	err := fs.WalkDir(manual, ".", func(name string, _ fs.DirEntry, err error) error {
		if page, _ := manual.ReadFile(name); path.Ext(name) == ".md" {
			t.Run(name, func(t *testing.T) { check(t, name, string(page)) })
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

var fenced = regexp.MustCompile("(?ms)^(<!-- not run: [^\n]+ -->\n+)?```(\\w*)\n(.*?)^```$")

// A page's sh and console blocks run in order in one shell, and each toml block is loaded as a policy.
// In a console block the commands start with $, and the other lines must be among their output, in order.
func TestExamples(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		var script strings.Builder
		var want []string
		for _, block := range fenced.FindAllStringSubmatch(page, -1) {
			switch language, body := block[2], block[3]; {
			case block[1] != "":
			case language == "sh":
				script.WriteString(body)
			case language == "toml":
				fmt.Fprintf(&script, "printf %%s %s >~/example.toml; escrow explain --extends ~/example.toml >/dev/null\n", text.ShellJoin(body))
			case language == "console":
				for line := range strings.Lines(body) {
					if command, ok := strings.CutPrefix(line, "$ "); ok {
						script.WriteString(command)
					} else {
						want = append(want, strings.TrimSpace(line))
					}
				}
			}
		}
		if script.Len() == 0 {
			return
		}
		t.Parallel()
		testenv.Need(t, "bash", "nc", "timeout")
		if !harness.Isolate(t) {
			return
		}
		m := harness.New(t)
		m.Write("src/main.txt", "sample\n")
		m.InitGit()
		result := m.Run(m.Command("timeout", "90", "bash", "-ec", "exec 2>&1; trap 'echo failed: $BASH_COMMAND' ERR\n"+script.String())).Want(0)
		rest := result.Stdout
		for _, line := range want {
			var found bool
			if _, rest, found = strings.Cut(rest, line); !found {
				t.Fatalf("%q is missing from, or out of order in:\n%s", line, result.Stdout)
			}
		}
	})
}

var (
	mention = regexp.MustCompile("(?m)(?:^|`|\\$ )escrow ([a-z]+)([^`\n|#;]*)")
	option  = regexp.MustCompile(`^--([a-z][a-z0-9-]*)`)
)

// This reaches the examples that cannot be run, and those in running text.
func TestFlagsExist(t *testing.T) {
	eachPage(t, func(t *testing.T, _, page string) {
		for _, found := range mention.FindAllStringSubmatch(page, -1) {
			cmd, _, err := cli.Root().Find(found[1:2])
			if err != nil || !cmd.HasParent() {
				continue // a sentence that starts with the name
			}
			for word := range strings.FieldsSeq(found[2]) {
				if word == "--" {
					break
				} else if name := option.FindStringSubmatch(word); name != nil && cmd.Flag(name[1]) == nil {
					t.Errorf("escrow %s has no flag %s", found[1], word)
				}
			}
		}
	})
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9 _-]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(t *testing.T, name, page string) {
		for _, found := range link.FindAllStringSubmatch(page, -1) {
			target := name
			if found[1] != "" {
				target = path.Join(path.Dir(name), found[1])
			}
			if target != "README.md" && !strings.HasPrefix(target, "docs/") {
				continue
			}
			linked, err := manual.ReadFile(target)
			isAnchor := func(title []string) bool {
				return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == found[2]
			}
			if err != nil || found[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(linked), -1), isAnchor) {
				t.Errorf("%s leads nowhere", found[0])
			}
		}
	})
}
