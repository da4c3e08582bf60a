package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

const starterText = `# What commands may do under escrow in this project. This adds to the default
# (escrow builtin default); "escrow explain PATH" shows which rule decides.
# After an edit that allows more, run "escrow trust".

rules = [
  # "deny:$ROOT/customer-data",   # cannot be read, written or run
  # "deny:**/*.pem",              # the same, at any depth
  # "protect:$ROOT/migrations",   # can be read but not written
  # "read:$ROOT/../lib",          # a repository beside this one
  # "readwrite:~/notes",          # staged, and committed with the project
  # "scratch:$ROOT/target",       # stays in the session
]

# Credentials stay hidden. Commands can use these without seeing them: npm, pypi,
# cargo, github, git and ssh. "github:write" and "git:write" also push.
%s
# For another token, commands get a placeholder, and only its hosts get the value,
# which is the variable's or the project's .env's. As a table: [secrets.PAYMENTS_KEY]
# secrets.PAYMENTS_KEY = { hosts = ["api.example.com"] }
# A request rule under [net], such as "GET api.example.com/v1/**", limits what it can do there.

# What cannot be used in those ways can be handed over (escrow builtin catalogue).
# allow-credentials = ["dotenv"]

# Variables that look like secrets are removed unless they are listed.
# env = { scrub = { allow = ["EXAMPLE_API_KEY"] } }

[net]
# What is sent over the network cannot be taken back.
hosts = [
%s  # "GET api.example.com/v1/**",   # only these requests
]
# host-ports = [5432]   # on this machine's loopback, reachable inside
# publish = [3000]      # inside, reachable on this machine's loopback
`

// A Starter is a project's first policy file, not yet written.
type Starter struct {
	Root, Path string
	// Uses are the types for `use-credentials`. OfferedUses are written commented out.
	Uses, OfferedUses []string

	stateDir string
	written  hashedFile
}

// NewStarter finds the project, which must have no policy file yet.
func NewStarter(options Options) (*Starter, error) {
	root, err := FindRoot(options.Cwd, options.Home, options.Flags.Root)
	if err != nil {
		return nil, err
	}
	if existing := policyFileIn(root); existing != "" {
		return nil, hint.Wrap(fmt.Errorf("%s already exists", existing), "edit it, or move it away first")
	}
	return &Starter{Root: root, Path: filepath.Join(root, FileName), stateDir: options.StateDir}, nil
}

// Write creates the file. The offered hosts are commented out.
func (s *Starter) Write(allowed, offered []string) error {
	if len(allowed)+len(offered) == 0 {
		offered = []string{"www.example.com", "*.docs.example.com"}
	}
	var lines strings.Builder
	for i, host := range slices.Concat(allowed, offered) {
		if err := CheckHost(host); err != nil {
			return err
		}
		comment := "# "
		if i < len(allowed) {
			comment = ""
		}
		fmt.Fprintf(&lines, "  %s%q,\n", comment, host)
	}
	content := fmt.Appendf(nil, starterText, s.useLines(), &lines)

	file, err := os.OpenFile(s.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) //nolint:gosec // a file of the project, like any other
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(s.Path))
	}
	s.written = hashedFile{s.Path, digest(content)}
	return nil
}

func (s *Starter) useLines() string {
	list := func(types ...string) string { return `use-credentials = ["` + strings.Join(types, `", "`) + "\"]" }
	switch {
	case len(s.Uses) > 0 && len(s.OfferedUses) > 0:
		return list(s.Uses...) + "   # you also have a token for " + strings.Join(s.OfferedUses, ", ") + "\n"
	case len(s.Uses) > 0:
		return list(s.Uses...) + "\n"
	case len(s.OfferedUses) > 0:
		return "# " + list(s.OfferedUses...) + "\n"
	}
	return "# " + list("npm", "git") + "\n"
}

// Trust approves what Write wrote, whatever the file holds by now.
func (s *Starter) Trust() error {
	return newTrustRequest(s.stateDir, []hashedFile{s.written}).Approve()
}
