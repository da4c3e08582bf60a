package keeper

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/escrow/escrow/internal/authority"
	"github.com/escrow/escrow/internal/credential"
	"github.com/escrow/escrow/internal/intercept"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
)

// heldSecrets is what the keeper holds for the sandbox under one policy. It is not changed once it is made.
type heldSecrets struct {
	set  *credential.Set
	gate intercept.Config

	// These are nil until some host is opened. An authority is good for its first names
	// only, so a reload that opens more hosts adds another.
	authorities []*authority.Authority
	roots       *authority.Roots
	forJava     bool
	// trustFiles make the sandbox's programs trust the authorities. They are by their names in sandbox.RunDir.
	trustFiles map[string][]byte
}

// holdSecrets prepares for a policy and its encoded credential.Set. earlier is what is in force, and is empty at the start.
func (k *keeper) holdSecrets(rules *policy.Policy, encoded []byte, earlier *heldSecrets) (*heldSecrets, error) {
	set, err := credential.Decode(encoded)
	if err != nil {
		return nil, err
	}
	h := &heldSecrets{set: set, authorities: earlier.authorities, roots: earlier.roots, forJava: earlier.forJava || rules.OpensUsersHosts()}
	vault, guards, err := credential.NewVault(set, k.judge)
	if err == nil {
		err = h.addAuthority(rules)
	}
	if err != nil || h.authorities == nil {
		return h, err
	}
	if h.roots == nil {
		h.roots = authority.HostRoots(rules.Home, os.Environ()).InProject(rules.Root)
	}
	h.gate = intercept.Config{Sources: []intercept.Source{vault}, Guards: guards, Certificate: h.certificate, Verify: h.roots.Verify}
	h.trustFiles = h.roots.Files(h.authorities, h.forJava)
	return h, k.holdLogins(h, rules)
}

// addAuthority adds one for the opened hosts that have none yet.
func (h *heldSecrets) addAuthority(rules *policy.Policy) error {
	net, err := rules.Net.Compile()
	if err != nil {
		return err
	}
	uncovered := slices.DeleteFunc(net.OpenedHosts(), func(host string) bool {
		return slices.ContainsFunc(h.authorities, func(a *authority.Authority) bool { return a.Covers(host) })
	})
	if len(uncovered) == 0 {
		return nil
	}
	added, err := authority.New(uncovered)
	h.authorities = append(slices.Clip(h.authorities), added)
	return err
}

// certificate takes the oldest authority that will do, since a program that is running knows no later one.
func (h *heldSecrets) certificate(host string) (*tls.Certificate, error) {
	for _, a := range h.authorities {
		if a.Covers(host) {
			return a.Certificate(host)
		}
	}
	return nil, fmt.Errorf("escrow has no certificate for %s", host)
}

// trustFilesIn returns the trust files by their paths in sandbox.RunDir, which commands see as dir.
func (h *heldSecrets) trustFilesIn(dir string) map[string][]byte {
	if h.roots == nil {
		return nil
	}
	byPath := map[string][]byte{}
	for _, files := range []map[string][]byte{h.trustFiles, h.roots.Settings(dir)} {
		for name, data := range files {
			byPath[filepath.Join(sandbox.RunDir, name)] = data
		}
	}
	return byPath
}

// filesToMount adds the system's bundles, for the programs that start with an empty environment.
func (h *heldSecrets) filesToMount(files map[string][]byte) map[string][]byte {
	maps.Copy(files, h.trustFilesIn(sandbox.RunDir))
	if h.roots != nil {
		for _, path := range h.roots.SystemBundles() {
			files[path] = h.trustFiles[authority.BundleName]
		}
	}
	return files
}

// publishTrust writes the trust files, where they were not part of the mounts.
func (h *heldSecrets) publishTrust(dir string, publish func(path string, data []byte) error) (err error) {
	for path, data := range h.trustFilesIn(dir) {
		err = errors.Join(err, publish(path, data))
	}
	return err
}

// useSecrets puts them in force.
func (k *keeper) useSecrets(h *heldSecrets) {
	k.secrets.Store(h)
	k.relay.Gate().Configure(h.gate)
}

// updateNetwork gives the gate its certificates before the rules send it a connection that needs one.
func (k *keeper) updateNetwork(rules policy.Net, secrets *heldSecrets) error {
	earlier := k.secrets.Load()
	k.useSecrets(secrets)
	err := k.relay.Update(rules)
	if err != nil {
		k.useSecrets(earlier)
	}
	return err
}

// withTrust returns a command's environment with what makes its programs trust escrow's authority.
func (k *keeper) withTrust(env []string) []string {
	h := k.secrets.Load()
	if h.roots == nil {
		return env
	}
	var proxy netip.AddrPort
	if k.copied != nil {
		proxy = k.copied.proxy.Addr()
	}
	return h.roots.Environ(env, k.own(sandbox.RunDir), h.forJava, proxy)
}
