package login

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// Held is a file of logins as the launcher has found it. The file need not exist yet.
type Held struct {
	Agent, Path string
	Format      standin.Format
	// Hosts are where each provider's logins may go, as `hosts` entries. A login for any other provider goes nowhere.
	Hosts map[string][]string
}

// Holder is the intercept.Source and the intercept.Interposer for the logins of one sandbox. It is safe for concurrent use.
type Holder struct {
	// State is escrow's state directory.
	State string
	// IsAgent reports whether a connection is the agent's own, and none of its commands'.
	IsAgent func(intercept.Peer) bool
	Issued  Issued

	mutex    sync.Mutex
	files    []*heldFile
	known    []string // the access tokens that the files had at the start, or at the latest refresh
	rejected []string // the latest access tokens that a provider has answered with 401
	// refreshing is held for reading by each refresh, from before the provider is asked until the file has its answer.
	refreshing sync.RWMutex
	closed     bool
}

type heldFile struct {
	File
	agent  string
	scopes map[string]policy.Scope

	stamp  tree.Stamp
	logins []agent.Login
}

// Hold replaces the files. seed is the session's.
func (h *Holder) Hold(held []Held, seed string) error {
	var files []*heldFile
	for _, one := range held {
		file := &heldFile{File: File{standin.File{Format: one.Format, Path: one.Path, Seed: seed}, h.State}, agent: one.Agent, scopes: map[string]policy.Scope{}}
		for provider, hosts := range one.Hosts {
			scope, err := policy.ParseScope(hosts...)
			if err != nil {
				return err
			}
			file.scopes[provider] = scope
		}
		files = append(files, file)
	}
	h.mutex.Lock()
	h.files = files
	h.mutex.Unlock()
	h.noteKnown()
	return nil
}

func (h *Holder) noteKnown() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.known = nil
	for _, file := range h.files {
		if file.Format == standin.ClaudeState {
			continue // it is large, and has no token to refresh
		}
		file.follow()
		for _, login := range file.logins {
			h.known = append(h.known, login.Access.Value)
		}
	}
}

func (h *Holder) isKnown(token string) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.Contains(h.known, token)
}

// Close waits for the refreshes that have begun, and allows no more. A refresh token works once, so its answer must not be lost.
func (h *Holder) Close() {
	h.refreshing.Lock()
	defer h.refreshing.Unlock()
	h.closed = true
}

// A heldLogin is a login together with its file.
type heldLogin struct {
	agent.Login
	file *heldFile
}

// logins returns what the host's files have now.
func (h *Holder) logins() (all []heldLogin) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, file := range h.files {
		file.follow()
		for _, login := range file.logins {
			all = append(all, heldLogin{login, file})
		}
	}
	return all
}

// follow keeps the last logins while the file is empty or cut short, as it is when an agent on the host is writing it.
func (f *heldFile) follow() {
	if now, _ := tree.StatAt(unix.AT_FDCWD, f.Path); now.Stamp == f.stamp {
		return
	}
	real, stat, readErr := f.Read()
	logins, err := agent.Logins(f.File.File, real)
	if readErr == nil && !errors.Is(err, agent.ErrUnparsed) && (len(real) > 0 || stat.Type == tree.Absent) {
		f.stamp, f.logins = stat.Stamp, logins
	}
}

// scopeOf returns the hosts that a provider's logins may go to, and the agent whose they are. That is "" if no file can have such a login.
func (h *Holder) scopeOf(provider string) (scope policy.Scope, agentName string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, file := range h.files {
		if more, known := file.scopes[provider]; known {
			scope, agentName = append(scope, more...), file.agent
		}
	}
	return scope, agentName
}

// Secrets gives the tokens that go into headers. A refresh token is not among them.
func (h *Holder) Secrets() (secrets []intercept.Secret) {
	issued := h.Issued.all()
	for _, login := range h.logins() {
		secret := intercept.Secret{
			Name: login.file.agent + "'s login", Placeholder: login.Access.Placeholder, Value: login.Access.Value, Scope: login.file.scopes[login.Provider],
		}
		secrets = append(secrets, secret)
		for _, token := range issued {
			if token.savedAs != "" && standin.SamePlaceholder(token.savedAs, login.Access.Placeholder) {
				secret.Placeholder = token.placeholder
				secrets = append(secrets, secret)
			}
		}
	}
	for _, token := range issued {
		if token.isBearer && token.savedAs == "" {
			scope, agentName := h.scopeOf(token.provider)
			secrets = append(secrets, intercept.Secret{Name: agentName + "'s new login", Placeholder: token.placeholder, Value: token.value, Scope: scope})
		}
	}
	return secrets
}

// noteRejected remembers a token that has stopped working before its time, so that the next refresh asks the provider.
func (h *Holder) noteRejected(request *http.Request) {
	const most = 16
	_, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !slices.Contains(h.rejected, token) {
		h.rejected = append(h.rejected[max(len(h.rejected)-most, 0):], token)
	}
}

func (h *Holder) wasRejected(token string) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.Contains(h.rejected, token)
}
