package authority

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// A system says where an operating system keeps its authorities.
type system struct {
	bundles []string
	dirs    []string
}

func thisSystem() system {
	if runtime.GOOS == "darwin" {
		// Homebrew's bundle is made from the keychain, so it has the company's authorities.
		return system{bundles: []string{"/etc/ssl/cert.pem", "/opt/homebrew/etc/ca-certificates/cert.pem", "/usr/local/etc/ca-certificates/cert.pem"}}
	}
	return system{
		bundles: []string{
			"/etc/ssl/certs/ca-certificates.crt",                // Debian, Ubuntu, Arch, Alpine, NixOS
			"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora, RHEL
			"/etc/pki/tls/certs/ca-bundle.crt",                  // their older releases
			"/etc/ssl/ca-bundle.pem",                            // SUSE
			"/etc/ssl/cert.pem",
		},
		dirs: []string{"/etc/ssl/certs", "/etc/pki/tls/certs"},
	}
}

// Roots are the authorities that the host trusts: the system's, and those that the user's environment and settings name.
// Files are read once, when they are first needed. Roots is safe for concurrent use.
type Roots struct {
	system  system
	user    user
	project func() settings

	trust     func() *trust
	pool      func() *x509.CertPool
	java      func() *javaTrust
	bySubject func() map[string][][]byte
}

// trust is what was read from the host.
type trust struct {
	bundles []string // the system's that exist
	seen    []os.FileInfo
	// The first fromSystem of the certificates are from the system's bundles.
	certificates blockSet
	fromSystem   int
	// joined has those as a file, with room for more, until it is taken. Copying them would be a quarter of a start's work here.
	joined   atomic.Pointer[[]byte]
	settings settings
	// forNode has the blocks that the user adds to the lists that Node and Deno have built in.
	forNode blockSet
	// nodeHasBundle says that those are a system's bundle.
	nodeHasBundle bool
}

// HostRoots returns the roots of the user with this home and environment.
func HostRoots(home string, environ []string) *Roots {
	return newRoots(thisSystem(), user{home, environ, "/etc"})
}

func newRoots(system system, user user) *Roots {
	r := &Roots{system: system, user: user, project: func() settings { return settings{} }}
	r.trust = sync.OnceValue(r.readTrust)
	r.pool = sync.OnceValue(r.parsePool)
	r.bySubject = sync.OnceValue(r.indexSubjects)
	r.java = sync.OnceValue(user.findJava)
	return r
}

// InProject returns roots whose Files also have the authorities that the project in dir names, because the variables of
// Environ override its settings. Pool never has them.
func (r *Roots) InProject(dir string) *Roots {
	inProject := *r
	inProject.project = sync.OnceValue(func() settings { return r.user.projectSettings(dir, r.trust().settings) })
	return &inProject
}

func (r *Roots) readTrust() *trust {
	t := &trust{settings: r.user.settings()}
	var data []byte
	for _, path := range r.system.bundles {
		if t.firstSight(path) {
			t.bundles = append(t.bundles, path)
			data = readWithRoom(path, 16<<10)
			for _, block := range certificateBlocks(data) {
				t.certificates.insert(block)
			}
		}
	}
	t.fromSystem = len(t.certificates.blocks)
	if isJoined(data, t.certificates.blocks) {
		t.joined.Store(&data)
	}
	bundles := t.seen
	for _, name := range addingVariables {
		path := r.user.getenv(name)
		if info, err := os.Stat(path); err == nil && containsFile(bundles, info) {
			t.nodeHasBundle = true
		} else if filepath.IsAbs(path) {
			t.forNode.add(readFile(path))
		}
	}
	if t.fromSystem > 0 {
		// A bundle is made from the same certificates as these directories, which would take a start milliseconds to read.
		for _, dir := range r.system.dirs {
			t.firstSight(dir)
		}
	}
	for _, path := range slices.Concat(r.system.dirs, t.settings.paths) {
		// A relative path would be the project's.
		if filepath.IsAbs(path) && t.firstSight(path) {
			addPath(&t.certificates, path)
		}
	}
	t.certificates.add([]byte(t.settings.inline))
	return t
}

// bundle returns a file with all of the certificates, and then the added ones.
func (t *trust) bundle(added [][]byte) []byte {
	if joined := t.joined.Swap(nil); joined != nil {
		return append(*joined, joinBlocks(slices.Concat(t.certificates.blocks[t.fromSystem:], added))...)
	}
	return joinBlocks(slices.Concat(t.certificates.blocks, added))
}

// firstSight reports whether path exists, and has not been seen before under any name.
func (t *trust) firstSight(path string) bool {
	info, err := os.Stat(path)
	if err != nil || containsFile(t.seen, info) {
		return false
	}
	t.seen = append(t.seen, info)
	return true
}

func containsFile(files []os.FileInfo, file os.FileInfo) bool {
	return slices.ContainsFunc(files, func(other os.FileInfo) bool { return os.SameFile(file, other) })
}

// addPath adds the certificates in a file, or in the files of a directory.
func addPath(set *blockSet, path string) {
	set.add(readFile(path))
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		// OpenSSL's hashed names are links to their neighbours.
		if target, err := os.Readlink(file); err != nil || filepath.Base(target) != target {
			set.add(readFile(file))
		}
	}
}

// Pool returns what the keeper verifies real servers with. The first call parses every certificate.
func (r *Roots) Pool() *x509.CertPool { return r.pool() }

func (r *Roots) parsePool() *x509.CertPool {
	t := r.trust()
	pool, blocks := x509.NewCertPool(), t.certificates.blocks
	if runtime.GOOS == "darwin" {
		// This pool asks the platform's verifier, which knows the keychain and what the user distrusts.
		if platform, err := x509.SystemCertPool(); err == nil {
			pool, blocks = platform, blocks[t.fromSystem:]
		}
	}
	var all blockSet
	for _, block := range blocks {
		all.insert(block)
	}
	for _, dir := range r.system.dirs {
		addPath(&all, dir)
	}
	for _, der := range r.user.javaAuthorities() {
		all.add(encodePEM(der))
	}
	pool.AppendCertsFromPEM(joinBlocks(all.blocks))
	return pool
}

// SystemBundles are the host's paths over which an isolation with mounts can put the file BundleName, for programs that
// start with an empty environment. None is a link, and no two are the same file.
func (r *Roots) SystemBundles() (paths []string) {
	for _, path := range r.trust().bundles {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, resolved)
		}
	}
	return paths
}
