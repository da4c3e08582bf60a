package credential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// UnsetError says that a declared secret has no value.
type UnsetError struct {
	policy.Secret
	dotenv string
}

func (e UnsetError) Error() string {
	return fmt.Sprintf("%s: the secret %s is set neither in the environment nor in %s", e.Source, e.Name, e.dotenv)
}

// findSecret holds a [secrets.NAME]. If both the variable and the project's .env have it, each keeps its own value, as outside.
func (f *finder) findSecret(secret policy.Secret) error {
	use := Use{Name: secret.Name, Scope: secret.Hosts, Declared: true}
	isSet := f.holdVariable(use, secret.Name)
	dotenv := tree.Join(f.policy.Root, ".env")
	settings, err := f.settings(dotenv, standin.Dotenv)
	if err != nil && !isSet {
		return err
	}
	var last fileSetting
	for _, setting := range settings {
		if slices.Equal(setting.Path, []string{secret.Name}) {
			f.holdSetting(use, setting)
			last = setting
		}
	}
	switch {
	case isSet:
	case last.Value == "":
		return hint.Wrap(UnsetError{secret, dotenv}, "export %s before you start escrow, or add it to that file", secret.Name)
	case strings.Contains(last.Value, "${"):
		return hint.Wrap(fmt.Errorf("%s: %s refers to another variable in %s", secret.Source, secret.Name, dotenv), "name that variable as the secret")
	default:
		f.setenv(secret.Name, last.Secrets[0].Placeholder)
	}
	return nil
}
