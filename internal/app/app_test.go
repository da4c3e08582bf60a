package app

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/escrow/escrow/internal/commit"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/registry"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newProject returns an App in an empty project. Its home and directory are not the test process's.
func newProject(t *testing.T) (a *App, root string) {
	home := policy.Resolve(t.TempDir())
	root = filepath.Join(home, "project")
	check(t, os.Mkdir(root, 0o755))
	return &App{
		Environ: []string{"HOME=" + home, "PATH=/usr/bin:/bin"},
		Getwd:   func() (string, error) { return root, nil },
		Umask:   0o022,
		Notify:  func(message string) { t.Log(message) },
	}, root
}

// checkRefusal checks that err contains want, or that it is nil if want is "".
func checkRefusal(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestUnreviewedStepsCannotReachTheHost(t *testing.T) {
	commits := RunOptions{Commit: &commit.Request{}}
	commitsAll := RunOptions{Commit: &commit.Request{}}
	commitsAll.Commit.All = true
	direct := RunOptions{LaunchOptions: LaunchOptions{Direct: true}}
	for name, test := range map[string]struct {
		options RunOptions
		found   keeper.Status
		joined  bool
		want    string
	}{
		"a plain run":                   {found: keeper.Status{Project: 1}},
		"--commit with nothing pending": {options: commits},
		"--commit after a step":         {options: commits, found: keeper.Status{Project: 1}, want: "--commit needs"},
		"--commit leaves the outside":   {options: commits, found: keeper.Status{Outside: 1}},
		"--all takes the outside":       {options: commitsAll, found: keeper.Status{Outside: 1}, want: "--commit needs"},
		"--commit in a live session":    {options: commits, joined: true, want: "is live"},
		"--direct after a step":         {options: direct, found: keeper.Status{Project: 1}, want: "--direct needs"},
	} {
		checkRefusal(t, name, checkNothingPending(test.options, "s", test.found, test.joined), test.want)
	}
}

func TestAJoinTakesNoOtherPolicy(t *testing.T) {
	running := keeper.Status{Isolation: "namespaces", Launch: keeper.Launch{Flags: []byte(`{"deny":["a"],"root":"/x"}`)}}
	for name, test := range map[string]struct {
		options LaunchOptions
		want    string
	}{
		"no flags":          {LaunchOptions{Isolation: session.Auto}, ""},
		"the same flags":    {LaunchOptions{Isolation: "namespaces", Flags: policy.Flags{Deny: []string{"a"}, Root: "/y"}}, ""},
		"other flags":       {LaunchOptions{Isolation: session.Auto, Flags: policy.Flags{Deny: []string{"b"}}}, "other policy flags"},
		"--direct":          {LaunchOptions{Isolation: session.Auto, Direct: true}, "other policy flags"},
		"another isolation": {LaunchOptions{Isolation: "landlock"}, "in the namespaces isolation"},
	} {
		checkRefusal(t, name, checkJoin(test.options, "s", running), test.want)
	}
}

func TestAReloadCannotLiftDenyNet(t *testing.T) {
	for _, more := range []policy.Flags{{AllowHost: []string{"a.test"}}, {Net: "allow"}, {Net: "ports:443"}} {
		if _, err := addFlags(policy.Flags{DenyNet: true}, more); err == nil {
			t.Errorf("%+v was accepted", more)
		}
	}
}

func TestAProjectsPolicyNeedsTrust(t *testing.T) {
	a, root := newProject(t)
	check(t, os.WriteFile(root+"/escrow.toml", []byte("[net]\nhosts = [\"api.test\"]\n"), 0o644))
	answer := func(yes bool) func(*policy.TrustRequest) (bool, error) {
		return func(*policy.TrustRequest) (bool, error) { return yes, nil }
	}
	for _, step := range []struct {
		name    string
		ask     func(*policy.TrustRequest) (bool, error)
		trusted bool
	}{{"nobody to ask", nil, false}, {"no", answer(false), false}, {"yes", answer(true), true}, {"after a yes", nil, true}} {
		a.AskTrust = step.ask
		_, err := a.LoadPolicy(policy.Flags{}, nil, false)
		if _, undecided := errors.AsType[DecisionError](err); (err == nil) != step.trusted || undecided == step.trusted {
			t.Errorf("%s: got %v", step.name, err)
		}
	}
}

func TestExplain(t *testing.T) {
	a, root := newProject(t)
	p, _, err := a.PolicyToExplain(t.Context(), SessionChoice{}, policy.Flags{Deny: []string{"secret"}, AllowHost: []string{"api.test"}}, false)
	check(t, err)
	got, err := a.Explain(p, []string{"main.go", "secret", "https://api.test", "https://other.test"})
	check(t, err)
	if got[0].Target != root+"/main.go" || got[0].Write.Decision != policy.Staged || got[1].Read.Decision != policy.Denied {
		t.Errorf("%s is %v to write, and the secret is %v to read", got[0].Target, got[0].Write, got[1].Read)
	}
	if got[2].Connect.Decision != policy.Allowed || got[3].Connect.Decision != policy.Denied || got[3].Lift == "" {
		t.Errorf("the hosts are %v and %v, lifted by %q", got[2].Connect, got[3].Connect, got[3].Lift)
	}
	_, err = a.Explain(p, []string{"tcp://no-port.test"})
	if _, ok := errors.AsType[InvalidError](err); !ok {
		t.Errorf("a URL without a port gave %v", err)
	}
}

func TestARepositorysRegistryIsNeverAllowedUnasked(t *testing.T) {
	suggestions := []registry.Suggestion{{Host: "own.test"}, {Host: "repo.test", File: ".npmrc"}}
	allowed, offered, err := ChooseRegistries(suggestions, true, nil)
	if err != nil || !slices.Equal(allowed, []string{"own.test"}) || !slices.Equal(offered, []string{"repo.test"}) {
		t.Errorf("allowed %q and offered %q, with %v", allowed, offered, err)
	}
}
