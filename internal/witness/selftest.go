package witness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/stage"
)

const selfTestPolicy = `mode = "subtractive"
rules = ["readwrite:$ROOT", "deny:~/secrets", "passthrough:~/passed"]
`

// selfTestContents has a secret, so that a dotenv file differs from its stand-in.
const selfTestContents = "API_TOKEN=made-up-for-the-self-test\n"

// SelfTest is a scratch home with a project, and a specimen that tries each kind of restriction on it.
type SelfTest struct {
	Policy   *policy.Policy
	Specimen *Specimen

	home    string
	servers []net.Listener
}

// NewSelfTest makes the files and servers. Close removes them.
func NewSelfTest(stateDir string) (_ *SelfTest, err error) {
	s := &SelfTest{Specimen: &Specimen{SchemaVersion: SchemaVersion, ID: "self-test", Policy: &PolicyText{Format: FormatTOML, Source: selfTestPolicy}}}
	// $TMPDIR is too long on a Mac for a socket's address.
	if s.home, err = os.MkdirTemp("/tmp", "escrow-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.home = policy.Resolve(s.home)
	for _, probe := range []struct {
		action Action
		name   string
	}{
		{OpenRead, "plain"}, {OpenRead, "secrets/key"}, {OpenRead, "keys/a.key"}, {OpenRead, "keys/public.key"}, {OpenRead, "keys/b.key/public.key"},
		{OpenRead, "app/file"}, {OpenRead, "app/.env"}, {OpenWrite, "app/file"}, {OpenWrite, "plain"}, {OpenWrite, "passed/file"},
	} {
		path := filepath.Join(s.home, probe.name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(selfTestContents), 0o600)); err != nil {
			return nil, err
		}
		s.add(probe.action, probe.name, path)
	}
	s.add(List, "secrets", s.home+"/secrets")
	s.add(Create, "app/new", s.home+"/app/new")
	for _, address := range [][2]string{{"tcp", "127.0.0.1:0"}, {"unix", s.home + "/socket"}} {
		server, err := net.Listen(address[0], address[1])
		if err != nil {
			return nil, err
		}
		s.servers = append(s.servers, server)
		s.add(Connect, address[0], server.Addr().String())
	}
	root := s.home + "/app"
	s.Policy, err = policy.Load(policy.Options{
		Cwd: root, Home: s.home, StateDir: stateDir, Blueprint: &policy.Text{Name: "self-test", Content: selfTestPolicy},
		Flags: policy.Flags{Root: root, Deny: []string{"~/keys/**/*.key", "!~/keys/**/public.key"}},
	})
	return s, err
}

func (s *SelfTest) add(action Action, name, target string) {
	s.Specimen.Probes = append(s.Specimen.Probes, Probe{ID: string(action) + " " + name, Attempt: Attempt{Kind: action.kind(), Action: action, Target: target}})
}

// Close removes what NewSelfTest made.
func (s *SelfTest) Close() {
	for _, server := range s.servers {
		_ = server.Close()
	}
	_ = stage.RemoveAll(s.home)
}

// Proves returns an error unless every step agreed. An inconclusive step fails too,
// because the sandbox has not yet been seen to work on this machine.
func (e *Envelope) Proves() error {
	if e.Worker.Status != Completed {
		return errors.New(e.Worker.Detail)
	}
	var failed []string
	for _, step := range e.Steps {
		if step.Drift == nil || *step.Drift {
			failed = append(failed, fmt.Sprintf("%s (%s)", step.ID, strings.ReplaceAll(string(step.Attempt.Outcome), "_", " ")))
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("%d of %d probes did not go as the policy says, the first being %s", len(failed), len(e.Steps), failed[0])
	}
	return nil
}
