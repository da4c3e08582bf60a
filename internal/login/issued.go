package login

import (
	"crypto/rand"
	"slices"
	"sync"

	"github.com/escrow/escrow/internal/standin"
)

// Issued has the tokens that providers have given to logins made inside. The agent got a new placeholder for each.
// They live only in the keeper's memory, until the agent saves them. The zero value is ready for use, and a nil one has none.
type Issued struct {
	mutex  sync.Mutex
	tokens []issuedToken
}

type issuedToken struct {
	provider           string
	placeholder, value string
	isBearer           bool // it is for requests to the provider's API
	// savedAs is the stand-in's placeholder, once the host's file has the token. From then on the two mean the same.
	savedAs string
}

func (i *Issued) add(provider, value string, isBearer bool) (placeholder string) {
	const most = 256
	i.mutex.Lock()
	defer i.mutex.Unlock()
	placeholder = standin.Shaped(rand.Text(), provider, value)
	i.tokens = append(slices.Clone(i.tokens[max(len(i.tokens)-most, 0):]), issuedToken{provider: provider, placeholder: placeholder, value: value, isBearer: isBearer})
	return placeholder
}

func (i *Issued) all() []issuedToken {
	if i == nil {
		return nil
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return slices.Clone(i.tokens)
}

// Meaning is for agent.Saving.Issued.
func (i *Issued) Meaning(text string) string {
	for _, token := range i.all() {
		switch {
		case text != token.placeholder:
		case token.savedAs != "":
			return token.savedAs
		default:
			return token.value
		}
	}
	return text
}

// NoteSaved learns which of the tokens a file of the host's has now. The caller holds that file's Lock.
func (i *Issued) NoteSaved(file standin.File, real []byte) {
	if i == nil {
		return
	}
	secrets, _ := file.Settings(real)
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, secret := range secrets {
		for n := range i.tokens {
			if i.tokens[n].value == secret.Value {
				i.tokens[n].savedAs = secret.Secrets[0].Placeholder
			}
		}
	}
}

// Gave reports whether a provider gave this token to a login that was made inside.
func (i *Issued) Gave(value string) bool {
	return slices.ContainsFunc(i.all(), func(token issuedToken) bool { return token.value == value })
}

// HasUnsaved reports whether a login is under way.
func (i *Issued) HasUnsaved() bool {
	return slices.ContainsFunc(i.all(), func(token issuedToken) bool { return token.savedAs == "" })
}
