package e2e

import (
	"strings"
	"testing"

	"github.com/escrow/escrow/e2e/harness"
)

func TestLearnTakesAMaskedReadForNoRefusal(t *testing.T) {
	m := harness.New(t)
	m.Write(".env", dotenvText)
	m.Write("~/.npmrc", npmrcText)
	m.Write("~/.bash_history", secretText)
	const script = "test -r .env && stat ~/.npmrc && cat .env ~/.npmrc ~/.bash_history && echo DEBUG=1 >> .env"
	result := m.Escrow("learn", "-q", "--", "sh", "-c", script).Want(0).WantStdoutPart("registry=http://registry.test/")
	for _, advice := range []string{"not proposed", "credential", "--allow-", "registry.test"} {
		if strings.Contains(result.Stderr, advice) {
			t.Errorf("%q is in %v", advice, result)
		}
	}
	var listed struct{ Proposals []any }
	m.Escrow("learn", "--list", "--json").Want(0).JSON(&listed)
	if len(listed.Proposals) > 0 {
		t.Errorf("proposed %v", listed.Proposals)
	}
	m.Escrow("log", "--masked").WantStdoutPart(m.Path("~/.npmrc"))
}

func TestLogKeepsMaskedReadsApartFromRefusals(t *testing.T) {
	m := harness.New(t)
	m.Write(".env", dotenvText)
	m.Write("~/.ssh/id_rsa", secretText)
	m.Inside("cat .env ~/.ssh/id_rsa || true", "--set", `audit.alert = ["verdict:masked"]`).Want(0).WantStderr("/.env (masked)")
	m.Inside("true", "--set", `audit.alert = ["verdict:hidden"]`).Want(125).WantStderr(`unknown verdict "hidden"`)
	masked, denied := m.Path(".env")+",masked,", m.Path("~/.ssh/id_rsa")+",denied,"
	for flags, want := range map[string][2]bool{"--masked": {true, false}, "--alerts": {true, false}, "--denied": {false, true}, "--masked --denied": {true, true}} {
		rows := m.Escrow(append([]string{"log", "--format", "csv"}, strings.Fields(flags)...)...).Want(0).Stdout
		if got := [2]bool{strings.Contains(rows, masked), strings.Contains(rows, denied)}; got != want {
			t.Errorf("log %s gives\n%s", flags, rows)
		}
	}
}
