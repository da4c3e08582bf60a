package credential

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
)

// finders has what looks for each type of credential. A type that is not here needs nothing found.
func finders() map[string]func(*finder) error {
	return map[string]func(*finder) error{
		"npm":       (*finder).findNpm,
		"pypi":      (*finder).findPyPI,
		"cargo":     (*finder).findCargo,
		"github":    (*finder).findGitHub,
		"git":       (*finder).findGit,
		"anthropic": findProviderKey, "openai": findProviderKey, "openrouter": findProviderKey,
		"claude": findClaude, "codex": findCodex, "gemini": findGemini, "opencode": findOpencode,
	}
}

// Find returns p with what its credentials add to it, and those credentials, or nil if it uses none. p must have its Seed.
// command is the one that the session is started for, whose arguments may be an agent's settings.
func Find(ctx context.Context, p *policy.Policy, environ []string, command ...string) (*policy.Policy, *Set, error) {
	if len(p.Secrets)+len(p.UseCredentials) == 0 {
		return p, nil, p.CheckRequestRules(environ)
	}
	f := &finder{ctx: ctx, policy: p, environ: environ, command: command, set: &Set{}}
	for _, secret := range p.Secrets {
		if err := f.findSecret(secret); err != nil {
			return nil, nil, err
		}
	}
	var done []string
	for _, word := range p.UseCredentials {
		f.kind, _, _ = strings.Cut(word, ":")
		if find := finders()[f.kind]; find != nil && !slices.Contains(done, f.kind) {
			done = append(done, f.kind)
			if err := find(f); err != nil {
				return nil, nil, err
			}
		}
	}
	f.giveGitLogins()
	f.holdStartUpFiles()
	if f.err != nil {
		return nil, nil, f.err
	}
	p = p.With(f.more)
	return p, f.set, p.CheckRequestRules(environ)
}

// A finder collects a Set, and the additions to the policy that go with it.
type finder struct {
	ctx     context.Context
	policy  *policy.Policy
	environ []string
	command []string
	kind    string // the type that is being looked for, or "" for a declared secret

	set       *Set
	more      policy.Additions
	variables []heldVariable
	gitLogins []gitLogin
	dotenvs   []string // from which an agent takes variables
	err       error    // the first of a method that returns none
}

func (f *finder) getenv(name string) string { return envlist.Get(f.environ, name) }

// allow lets the sandbox reach these hosts, or make these requests, unless a higher layer has turned the network off.
func (f *finder) allow(entries ...string) {
	for _, entry := range entries {
		f.more.Hosts = append(f.more.Hosts, policy.NetEntry{Value: entry, Source: f.kind})
	}
}

// open has escrow read the requests to these hosts.
func (f *finder) open(name string, entries []string) {
	for _, entry := range entries {
		f.more.Guarded = append(f.more.Guarded, policy.NetEntry{Value: entry, Source: name})
	}
}

// guard opens hosts, and says what other credentials they take.
func (f *finder) guard(guard Guard) {
	f.open(f.kind, guard.Scope)
	f.set.Guards = append(f.set.Guards, guard)
}

func (f *finder) add(held Credential) {
	if strings.ContainsFunc(held.Value, unicode.IsControl) && f.err == nil {
		f.err = hint.Wrap(fmt.Errorf("%s has a line break or another control character, so it cannot go into a header", held.Name),
			"escrow can hold only what a request carries as it is, and not a key that signs one")
	}
	f.open(held.Name, held.Scope)
	f.set.Credentials = append(f.set.Credentials, held)
}

// hold holds a value that the sandbox has no file for, and returns its placeholder. identity tells it from the session's others.
func (f *finder) hold(use Use, identity, value string) (placeholder string) {
	placeholder = standin.Shaped(f.policy.Seed, identity, value)
	f.add(Credential{Use: use, Placeholder: placeholder, Value: value})
	return placeholder
}

// setenv gives each command a variable, unless the policy denies that one.
func (f *finder) setenv(name, value string) {
	if !f.policy.Env.Denies(name) {
		f.set.Variables = envlist.Set(f.set.Variables, name, value)
	}
}

// holdVariable gives the sandbox a placeholder for a variable, and reports whether that is set.
// Either way, a value that a shell's start-up file gives it is held too.
func (f *finder) holdVariable(use Use, name string) bool {
	value := strings.TrimSpace(f.getenv(name)) // one that came from a file may have kept its line end
	f.variables = append(f.variables, heldVariable{use, name, f.kind, value})
	if value != "" {
		f.setenv(name, f.hold(use, "$"+name, value))
	}
	return value != ""
}

// A fileSetting is one key of a file that has a stand-in.
type fileSetting struct {
	standin.Setting
	file standin.File
}

// settings reads one of the user's files. One that does not exist has none.
func (f *finder) settings(path string, format standin.Format) ([]fileSetting, error) {
	real, err := readFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return f.parse(policy.Resolve(path), format, real)
}

func (f *finder) parse(path string, format standin.Format, real []byte) (settings []fileSetting, _ error) {
	file := mask.NewJudge(f.policy).StandInFile(path, string(format))
	parsed, ok := file.Settings(real)
	if !ok {
		return nil, hint.Wrap(errUnparsed(path), "%s", f.handOverHint())
	}
	for _, setting := range parsed {
		settings = append(settings, fileSetting{setting, file})
	}
	return settings, nil
}

func errUnparsed(path string) error {
	return fmt.Errorf("escrow cannot parse %s, and so cannot use the credentials in it", path)
}

func (f *finder) handOverHint() string {
	if f.kind == "" {
		return "correct the file, or set the variable"
	}
	return "correct the file, or hand it over with --allow-cred " + f.kind
}

// holdSetting makes the placeholders work that the file's stand-in has for a setting.
func (f *finder) holdSetting(use Use, setting fileSetting) {
	for _, secret := range setting.Secrets {
		from := &Origin{Path: setting.file.Path, Format: string(setting.file.Format), Key: secret.Key, Shown: setting.Shown}
		f.add(Credential{Use: use, Placeholder: secret.Placeholder, Value: secret.Value, IsName: secret.IsName, From: from})
		f.more.Usable = append(f.more.Usable, secret.Key)
	}
}

// hide gives a stand-in to a file that the catalogue does not list.
func (f *finder) hide(kind, path string, format standin.Format) {
	f.more.Rules = append(f.more.Rules, policy.HoldingRule(kind, path, string(format)))
}

// readFile refuses a pipe or a device, which a project can link a name to.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > 16*standin.MaxSize {
		return nil, fmt.Errorf("%s: %w", path, os.ErrNotExist)
	}
	return os.ReadFile(path)
}
