package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

type hashedFile struct{ path, sha256 string }

// A TrustRequest is what a project's policy asks for, as it was when it was read.
type TrustRequest struct {
	// Files are the project's policy files and all that they extend.
	Files []string `json:"files"`
	// SHA256 is the digest of the one file, or else the digest of the files' digests, one to a line.
	SHA256 string `json:"sha256"`
	// Widens lists what is allowed only because of these files.
	Widens []string `json:"widens"`

	stateDir, record string
}

// UntrustedError is returned for a project's policy that allows more than the
// user's own, until it is trusted.
type UntrustedError struct{ *TrustRequest }

func (e *UntrustedError) Error() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s is not trusted, and allows more than your own policy:", text.Escape(e.Files[0]))
	for _, line := range e.Widens {
		out.WriteString("\n  " + text.Escape(line))
	}
	return out.String()
}

// RequestTrust returns what the project's policy asks for. It has no Files if there is none.
func RequestTrust(options Options) (*TrustRequest, error) {
	l, err := newLoader(options)
	if err != nil {
		return nil, err
	}
	p, err := l.merge(wholeProject)
	if err != nil {
		return nil, err
	}
	request := l.trustRequest()
	request.Widens, err = l.widenings(p)
	return request, err
}

func newTrustRequest(stateDir string, files []hashedFile) *TrustRequest {
	request := &TrustRequest{Files: []string{}, stateDir: stateDir}
	var digests []byte
	for _, file := range files {
		request.Files = append(request.Files, file.path)
		request.SHA256 = file.sha256
		request.record += fmt.Sprintf("%s %q\n", file.sha256, file.path)
		digests = append(digests, file.sha256+"\n"...)
	}
	if len(files) > 1 {
		request.SHA256 = digest(digests)
	}
	return request
}

func (l *loader) trustRequest() *TrustRequest {
	request := newTrustRequest(l.options.StateDir, l.projectFiles)
	var grants strings.Builder
	// A checkout can turn a granted directory into a symlink without touching
	// the policy, so where the grants lead is part of what was approved.
	for _, y := range l.project {
		for _, r := range y.redirected {
			fmt.Fprintf(&grants, "%s %q\n", r.Verb, r.Pattern)
		}
	}
	request.record += grants.String()
	return request
}

func (l *loader) widenings(with *Policy) ([]string, error) {
	without, err := l.merge(noProject)
	if err != nil {
		return nil, err
	}
	return widenings(without, with), nil
}

// path names the record by the files that it covers, so that a new version replaces the old.
func (t *TrustRequest) path() string {
	return filepath.Join(t.stateDir, "trust", digest([]byte(strings.Join(t.Files, "\x00"))))
}

// Trusted reports whether the user approved exactly these contents, with the same symlink targets.
func (t *TrustRequest) Trusted() bool {
	if t.stateDir == "" {
		return false
	}
	recorded, err := os.ReadFile(t.path())
	return err == nil && string(recorded) == t.record
}

// Approve records the request as trusted.
func (t *TrustRequest) Approve() error {
	if t.stateDir == "" {
		return errors.New("there is no state directory to record trust in")
	}
	if err := t.withLock(func(path string) error { return wire.Replace(path, []byte(t.record)) }); err != nil {
		return fmt.Errorf("cannot record trust: %w", err)
	}
	return nil
}

// Revoke forgets any approval of these files.
func (t *TrustRequest) Revoke() error {
	if _, err := os.Lstat(t.path()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := t.withLock(wire.Remove); err != nil {
		return fmt.Errorf("cannot revoke trust: %w", err)
	}
	return nil
}

// withLock calls write with the record's path, while no other process changes a record.
func (t *TrustRequest) withLock(write func(path string) error) error {
	dir := filepath.Dir(t.path())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := tree.Lock(dir + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	return write(t.path())
}
