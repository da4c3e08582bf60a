package egress

import (
	"cmp"
	"errors"
	"net/url"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/policy"
)

// ParseRequest reads a request of the audit log, so that the rules can be asked about it again.
func ParseRequest(untrusted audit.Request) (d policy.Destination, request policy.Request, err error) {
	if !untrusted.IsWhole() {
		return d, request, errors.New("the log has only a part of its path")
	}
	if d, err = policy.ParseDestination(untrusted.Host); err != nil {
		return d, request, err
	}
	d.Port = cmp.Or(d.Port, 443)
	address, err := url.ParseRequestURI(untrusted.Path)
	if err != nil {
		return d, request, errors.New("its path cannot be read")
	}
	request, err = intercept.Describe(untrusted.Method, address)
	return d, request, err
}
