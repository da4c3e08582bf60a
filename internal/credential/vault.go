package credential

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// Vault is an intercept.Source for a Set. A value that came from a file follows that file,
// so a token that the user renews during a run works at once, and one that the user removes stops working.
type Vault struct {
	set   *Set
	judge *mask.Judge

	mutex   sync.Mutex
	secrets []intercept.Secret // one for each of the Set's credentials; replaced whole
	stamps  map[string]tree.Stamp
}

// NewVault returns the Vault of a Set, and its guards.
func NewVault(set *Set, judge *mask.Judge) (*Vault, []intercept.Guard, error) {
	v := &Vault{set: set, judge: judge, stamps: map[string]tree.Stamp{}}
	for _, held := range set.Credentials {
		scope, err := policy.ParseScope(held.Scope...)
		if err != nil {
			return nil, nil, err
		}
		v.secrets = append(v.secrets, intercept.Secret{
			Name: held.Name, Placeholder: held.Placeholder, Value: held.Value,
			Scope: scope, WiderFlag: held.WiderFlag, Declared: held.Declared, IsName: held.IsName,
		})
		if held.From != nil {
			v.stamps[held.From.Path] = tree.Stamp{}
		}
	}
	var guards []intercept.Guard
	for _, guard := range set.Guards {
		scope, err := policy.ParseScope(guard.Scope...)
		if err != nil {
			return nil, nil, err
		}
		guards = append(guards, intercept.Guard{Scope: scope, HandOverFlag: guard.HandOverFlag, Strict: guard.Strict, Off: guard.Off, Public: guard.Public})
	}
	return v, guards, nil
}

// Secrets returns the present values.
func (v *Vault) Secrets() []intercept.Secret {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	for path, known := range v.stamps {
		if now, _ := tree.StatAt(unix.AT_FDCWD, path); now.Stamp != known {
			v.stamps[path] = now.Stamp
			v.readAgain(path)
		}
	}
	return v.secrets
}

func (v *Vault) readAgain(path string) {
	real, _ := readFile(path) // a file that is gone has no secrets
	v.secrets = slices.Clone(v.secrets)
	for i, held := range v.set.Credentials {
		if held.From == nil || held.From.Path != path {
			continue
		}
		settings, _ := v.judge.StandInFile(path, held.From.Format).Settings(real)
		v.secrets[i].Value = ""
		if now, found := held.From.among(settings); found {
			v.secrets[i].Placeholder, v.secrets[i].Value = now.Placeholder, now.Value
		}
	}
}

func (o *Origin) among(settings []standin.Setting) (standin.Usable, bool) {
	for _, setting := range settings {
		for _, secret := range setting.Secrets {
			if secret.Key == o.Key && setting.Shown == o.Shown {
				return secret, true
			}
		}
	}
	return standin.Usable{}, false
}
