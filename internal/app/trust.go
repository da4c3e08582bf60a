package app

import (
	"errors"
	"fmt"
	"strings"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
)

// RequestTrust reads what the project's policy asks for.
func (a *App) RequestTrust(flags policy.Flags) (*policy.TrustRequest, error) {
	if a.InsideSandbox() {
		return nil, errors.New("a policy cannot be trusted from inside the sandbox")
	}
	options, err := a.policyOptions(flags, nil, false)
	if err != nil {
		return nil, err
	}
	request, err := policy.RequestTrust(options)
	if err == nil && len(request.Files) == 0 {
		return nil, hint.Wrap(errors.New("this project has no policy file"), "`escrow init` writes one")
	}
	return request, err
}

// Trust approves a project's policy. If that allows something new and there is somebody to ask, it asks first.
func (a *App) Trust(request *policy.TrustRequest) error {
	if a.AskTrust != nil && !request.Trusted() && len(request.Widens) > 0 {
		return a.askForTrust(request)
	}
	return request.Approve()
}

// TrustDigest approves a project's policy without asking, but only if it has the given digest.
func TrustDigest(request *policy.TrustRequest, sha256 string) error {
	if !strings.EqualFold(sha256, request.SHA256) {
		return needsDecision(hint.Wrap(fmt.Errorf("the policy's digest is %s, not %q", request.SHA256, sha256),
			"it has changed: see what it asks for with `escrow trust --show`"))
	}
	return request.Approve()
}

// askForTrust records the very content that was shown, whatever the files hold by then.
func (a *App) askForTrust(request *policy.TrustRequest) error {
	yes, err := a.AskTrust(request)
	if err != nil {
		return err
	}
	if !yes {
		return needsDecision(errors.New("the project's policy was not trusted"))
	}
	return request.Approve()
}
