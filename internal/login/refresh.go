package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/agent"
	"github.com/escrow/escrow/internal/standin"
)

const (
	// expiringWithin is more than any agent's own margin, or it would ask again at once.
	expiringWithin = 10 * time.Minute
	refreshTimeout = 30 * time.Second
	// worthTelling is how long a token that somebody else has fetched must still last.
	worthTelling = 30 * time.Second
)

// refresh answers with the placeholders of a login that works. It asks the provider only if the host's file has none.
func (h *Holder) refresh(r tokenRequest, asked heldLogin) (*http.Response, error) {
	h.refreshing.RLock()
	defer h.refreshing.RUnlock()
	if h.closed {
		return nil, errors.New("the session is ending")
	}
	unlock, err := asked.file.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	login, err := asked.now()
	if err == nil && h.needsProvider(login) && login.file.Format == standin.ClaudeLogin {
		var release func()
		if release, err = lockAsClaudeDoes(r.Context(), filepath.Dir(login.file.Path)); err == nil {
			defer release()
			login, err = asked.now()
		}
	}
	switch {
	case err != nil:
		return nil, err
	case h.needsProvider(login):
		defer h.noteKnown()
		return login.renew(r)
	}
	h.noteKnown()
	return login.answer(r.Request), nil
}

// needsProvider reports whether a login is near its end. One that has been renewed since the sandbox last heard of it is what the agent is asking for.
func (h *Holder) needsProvider(login heldLogin) bool {
	switch left := time.Until(login.Expires); {
	case h.wasRejected(login.Access.Value):
		return true
	case h.isKnown(login.Access.Value):
		return left < expiringWithin
	default:
		return left < worthTelling && !login.Expires.IsZero()
	}
}

// now reads the login from the host's file again.
func (l heldLogin) now() (heldLogin, error) {
	real, _, err := l.file.Read()
	if err != nil {
		return l, err
	}
	return l.in(real)
}

func (l heldLogin) in(real []byte) (heldLogin, error) {
	logins, _ := agent.Logins(l.file.File.File, real) // another login may be unknown
	for _, login := range logins {
		if standin.SamePlaceholder(login.Refresh.Placeholder, l.Refresh.Placeholder) {
			return heldLogin{login, l.file}, nil
		}
	}
	return l, fmt.Errorf("%s no longer has this login", l.file.Path)
}

// answer is the one that the provider would give, if it gave the tokens that the file has.
func (l heldLogin) answer(request *http.Request) *http.Response {
	answer := map[string]any{"token_type": "Bearer"}
	if !l.Expires.IsZero() {
		answer["expires_in"] = int(time.Until(l.Expires).Seconds())
	}
	for name, placeholder := range l.placeholders() {
		answer[name] = placeholder
	}
	if len(l.Scopes) > 0 {
		answer["scope"] = strings.Join(l.Scopes, " ")
	}
	body, _ := json.Marshal(answer) // it has only strings and a number
	return withBody(&http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Request: request}, body)
}

// placeholders has those of the tokens by their names in OAuth.
func (l heldLogin) placeholders() map[string]string {
	all := map[string]string{"access_token": l.Access.Placeholder, "refresh_token": l.Refresh.Placeholder, "id_token": l.ID.Placeholder}
	maps.DeleteFunc(all, func(_, placeholder string) bool { return placeholder == "" })
	return all
}

// renew asks the provider, and writes the new tokens to the host's file before the sandbox hears of them.
func (l heldLogin) renew(r tokenRequest) (*http.Response, error) {
	// The refresh token is spent once it has been sent, so first see that there is room for the next.
	draft, err := l.file.writeDraft(make([]byte, 16<<10))
	if err != nil {
		return nil, fmt.Errorf("cannot keep a new login: %w", err)
	}
	defer os.Remove(draft) // it only holds the room
	// A command must not narrow the user's login, nor ask for a token for somebody else.
	maps.DeleteFunc(r.parameters, func(name string, _ any) bool {
		return !slices.Contains([]string{"grant_type", "refresh_token", "client_id", "client_secret"}, name) && !r.byAgent
	})
	r.swap("refresh_token", l.Refresh.Value)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), refreshTimeout) // the client may hang up
	defer cancel()
	reply, err := r.send(ctx)
	if err != nil {
		return nil, err
	}
	var renewal agent.Renewal
	_ = json.Unmarshal(reply.body, &renewal) // a field of an odd type must not cost the others
	if reply.succeeded() && renewal.Access != "" {
		_ = os.Remove(draft)
		if l, err = l.save(renewal); err != nil {
			return nil, fmt.Errorf("cannot keep the new login: %w", err)
		}
	}
	return reply.forSandbox(func(name, value string) string {
		if placeholder := l.placeholders()[name]; placeholder != "" {
			return placeholder
		}
		return standin.Shaped(l.file.Seed, name, value) // the file has no place for it, so it works nowhere
	})
}

// save leaves the file alone if the user has logged in again or out meanwhile. It returns the login as the file then has it.
func (l heldLogin) save(renewal agent.Renewal) (heldLogin, error) {
	const attempts, pause = 20, 50 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := l.file.Update(func(real []byte) ([]byte, error) {
			if now, err := l.in(real); err != nil || now.Refresh.Value != l.Refresh.Value {
				return nil, err
			}
			return l.Renewed(real, renewal, time.Now())
		})
		if err == nil {
			return l.now()
		} else if attempt == attempts {
			return l, err
		}
		time.Sleep(pause) // an agent on the host may be in the middle of writing the file
	}
}

// lockAsClaudeDoes keeps Claude Code on the host from using the same refresh token. Its lock is a directory, whose time says that it is alive.
func lockAsClaudeDoes(ctx context.Context, dir string) (release func(), _ error) {
	const staleAfter, pause = time.Minute, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	lock := filepath.Join(dir, ".oauth_refresh.lock")
	for {
		err := os.Mkdir(lock, 0o700)
		if !errors.Is(err, fs.ErrExist) {
			return func() { _ = os.Remove(lock) }, err
		}
		if info, err := os.Lstat(lock); err == nil && time.Since(info.ModTime()) > staleAfter && os.Remove(lock) == nil {
			continue
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("another program holds %s", lock)
		case <-time.After(pause):
		}
	}
}
