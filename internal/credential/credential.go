// Package credential finds the credentials that a policy lets the sandbox use, and holds them for it.
//
// [Find] runs in the launcher. It reads the user's own environment and settings, and never the
// project's, but for the .env that has a declared secret. It returns the policy with the hosts and the
// stand-ins that those call for, and a [Set] with the real values. The policy is readable inside
// the sandbox. The Set goes only to the keeper, over their socket, and is never stored.
//
// In the keeper, a [Vault] gives the values to package intercept, and [Set.Environ] gives
// each command the placeholders. Each type of credential has a file here with its finder.
package credential

import (
	"encoding/json"
	"strings"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/login"
)

// Set is all that escrow holds for one sandbox.
type Set struct {
	Credentials []Credential
	Guards      []Guard
	// Notices are for the launcher to show.
	Notices []Notice `json:"-"`
	// Logins are the files that the keeper reads for itself, since a login changes.
	Logins []login.Held
	// Variables are NAME=value, for each command. They have placeholders, and no real value.
	Variables []string
	// GitSettings are the keys and values that git inside is given.
	GitSettings [][2]string
}

// Use says what a credential is, and where it may go.
type Use struct {
	Name      string   // for messages
	Scope     []string // entries as `hosts` has them
	WiderFlag string   // that would widen the scope, if one can
	Declared  bool     // it is a [secrets.NAME]
}

// Credential is one real value.
type Credential struct {
	Use
	Placeholder, Value string
	IsName             bool
	// From, unless nil, is where the value is read again when the user changes it.
	From *Origin
}

// Origin is one secret in one of the user's files.
type Origin struct {
	Path, Format string
	Key          string // see standin.Usable
	// Shown is the rest of the setting. If that changes, the secret may have become another host's.
	Shown string
}

// Guard is an intercept.Guard that can be sent to the keeper. Its hosts are opened even while they have no secret.
type Guard struct {
	Scope        []string
	HandOverFlag string
	Strict, Off  bool
	Public       []string
}

// Encode returns the Set for Decode. A nil Set takes no bytes, and no time.
func (s *Set) Encode() ([]byte, error) {
	if s == nil {
		return nil, nil
	}
	return json.Marshal(s)
}

// Decode is the inverse of Encode. It gives an empty Set for a nil one.
func Decode(data []byte) (*Set, error) {
	s := &Set{}
	if len(data) == 0 {
		return s, nil
	}
	return s, json.Unmarshal(data, s)
}

// Environ returns a command's filtered environment with the placeholders in it.
func (s *Set) Environ(env []string) []string {
	// A policy may keep a variable that has a held value under another name.
	const shortestSought = 8
	for _, held := range s.Credentials {
		for i, entry := range env {
			if name, value, _ := strings.Cut(entry, "="); len(held.Value) >= shortestSought && !held.IsName && isToken(held) {
				env[i] = name + "=" + strings.ReplaceAll(value, held.Value, held.Placeholder)
			}
		}
	}
	for _, entry := range s.Variables {
		name, value, _ := strings.Cut(entry, "=")
		env = envlist.Set(env, name, value)
	}
	for _, setting := range s.GitSettings {
		env = envlist.AddGitSetting(env, setting[0], setting[1])
	}
	return env
}

// isToken tells a value that is nothing but a secret from a word, which a path or a name may have too.
func isToken(held Credential) bool {
	return held.Declared || strings.ContainsAny(held.Value, "0123456789") || len(held.Value) >= 16
}
