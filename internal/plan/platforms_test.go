package plan

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/policy"
)

func cells(row string) []string {
	cells := strings.Split(strings.Trim(row, "|\n"), "|")
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(strings.ReplaceAll(cell, "`", ""))
	}
	return cells
}

func TestPlatformsPageAgreesWithTheCompiler(t *testing.T) {
	page, err := os.ReadFile("../../docs/platforms.md")
	if err != nil {
		t.Fatal(err)
	}
	columns := map[string]host.Host{
		"namespaces, Linux 7.1+":   linux(9),
		"namespaces, 5.19 to 7.0":  linux(2),
		"landlock, Linux 7.1+":     {OS: "linux", Isolation: Landlock, LandlockABI: 9},
		"landlock, 5.19 to 7.0":    {OS: "linux", Isolation: Landlock, LandlockABI: 2},
		"seatbelt (not run there)": {OS: "darwin"},
	}
	rules := []string{"stage:/home/me", "readwrite:/home/me/app", "deny:/home/me/app/secrets", "protect:/home/me/app/keep", "modify:/home/me/app/logs", "exec:/usr"}
	var heading, listed []string
	table, _, _ := strings.Cut(string(page), "## What has been run")
	for row := range strings.Lines(table) {
		if strings.HasPrefix(row, "| Capability") {
			heading = cells(row)
		}
		if !strings.HasPrefix(row, "| `") {
			continue
		}
		name, _, _ := strings.Cut(cells(row)[0], " ")
		listed = append(listed, name)
		for i, cell := range cells(row)[1:] {
			h, known := columns[heading[i+1]]
			_, report := Compile(findingsFor(policy.Policy{ExecAllowlist: true, Direct: strings.Contains(cells(row)[0], "--direct"), Net: policy.Net{Mode: policy.NetDeny}}, rules...), h)
			said, _, _ := strings.Cut(cell, ":")
			if status := cmp.Or(string(report.Capabilities[name].Status), "-"); !known || said != status {
				t.Errorf("%s in %q: the page says %s, and the compiler %s", cells(row)[0], heading[i+1], said, status)
			}
		}
	}
	for _, name := range capabilityNames() {
		if !slices.Contains(listed, name) || len(heading) != 1+len(columns) {
			t.Errorf("the table lacks %s, or a column", name)
		}
	}
}
