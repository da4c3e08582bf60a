package passthrough

import (
	"bytes"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/login"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// Logins is a file of an agent's logins, of which the sandbox has a stand-in.
type Logins struct {
	File     login.File
	issued   *login.Issued
	exporter Exporter
}

// LoginFiles returns those of the policy's agents, by path. holder is nil outside the keeper, and then none can be saved.
func (e Exporter) LoginFiles(holder *login.Holder) map[string]Logins {
	files := map[string]Logins{}
	for _, rule := range e.Policy.Rules {
		if !login.IsFileOfLogins(standin.Format(rule.StandIn)) {
			continue
		}
		if path, _ := rule.Literal(); e.standInAt(path).Format != "" {
			logins := Logins{File: login.File{File: e.standInAt(path)}, exporter: e}
			if holder != nil {
				logins.File.State, logins.issued = holder.State, &holder.Issued
			}
			files[path] = logins
		}
	}
	return files
}

// IsStandInOfHandedLogin reports whether a staged file of logins still has placeholders, although a reload has handed the real ones over.
func (e Exporter) IsStandInOfHandedLogin(path string) bool {
	if !strings.HasSuffix(path, ".json") {
		return false
	}
	return slices.ContainsFunc(e.Policy.Lifted, func(rule policy.Rule) bool {
		if !login.IsFileOfLogins(standin.Format(rule.StandIn)) || rule.Prefix() != path {
			return false
		}
		staged, _ := tree.ReadFile(e.Staged, path, agent.LargestSettings) // what cannot be read is not exported either
		secrets, _ := standin.File{Format: standin.Format(rule.StandIn)}.Settings(staged)
		return slices.ContainsFunc(secrets, func(secret standin.Setting) bool { return standin.HasPlaceholder([]byte(secret.Value)) })
	})
}

// standInAt describes one of an agent's files whose stand-in the sandbox can write. For any other path it has no Format.
func (e Exporter) standInAt(path string) standin.File {
	if format := standin.Format(e.Policy.Decide(policy.OpWrite, policy.Target{Path: path}).StandIn); format.IsAgents() {
		return standin.File{Format: format, Path: path, Seed: e.Policy.Seed}
	}
	return standin.File{}
}

// Against returns what compares the sandbox's versions with one of the host's file.
func (l Logins) Against(real []byte) agent.Saving {
	return agent.Saving{File: l.File.File, Real: real, Issued: l.issued.Meaning}
}

// Save gives the host the changes to logins that lie between base and staged. staged is nil if the agent has removed the file.
func (l Logins) Save(base, staged []byte) error {
	unlock, err := l.File.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := l.exporter.makeHostDirs(tree.Parent(l.File.Path)); err != nil {
		return err
	}
	var before, saved []byte
	err = l.File.Update(func(real []byte) (updated []byte, err error) {
		before = real
		if updated, err = l.Against(real).Apply(base, staged); updated == nil {
			saved = real
		} else {
			saved = updated
		}
		if err == nil && staged == nil && string(bytes.TrimSpace(saved)) == "{}" {
			return []byte{}, nil
		}
		return updated, err
	})
	if err == nil {
		l.issued.NoteSaved(l.File.File, saved)
		l.tellOfReplacedKey(before, saved)
	}
	return err
}

// tellOfReplacedKey is needed because nothing tells a key that the user has pasted from one that the model was talked into writing.
func (l Logins) tellOfReplacedKey(before, after []byte) {
	old, _ := agent.Logins(l.File.File, before) // what is not understood has no login to compare
	saved, _ := agent.Logins(l.File.File, after)
	for _, now := range saved {
		hadOther := slices.ContainsFunc(old, func(was agent.Login) bool { return was.Provider == now.Provider })
		isNew := !slices.ContainsFunc(old, func(was agent.Login) bool { return was.Access.Value == now.Access.Value })
		if hadOther && isNew && !l.issued.Gave(now.Access.Value) {
			l.exporter.Notify("a key that was entered in the sandbox has replaced your login in " + l.File.Path + "; if that was not you, log in again outside")
		}
	}
}
