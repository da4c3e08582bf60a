package authority

import (
	"bytes"
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/escrow/escrow/internal/envlist"
)

// A machine is a scratch directory with a system's bundle, a home, a project, and a company's authority in company.pem.
type machine struct {
	*testing.T
	dir             string
	public, company *Authority
}

func newMachine(t *testing.T) machine {
	m := machine{t, t.TempDir(), mustNew(t, "public.test"), mustNew(t, "company.test")}
	m.write("system/bundle.pem", "# a comment\n"+string(m.public.PEM()))
	m.write("certs/company.pem", string(m.company.PEM()))
	return m
}

// expand replaces @ with the machine's directory.
func (m machine) expand(text string) string { return strings.ReplaceAll(text, "@", m.dir) }

func (m machine) write(name, contents string) {
	path := filepath.Join(m.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		m.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		m.Fatal(err)
	}
}

func (m machine) roots(environ ...string) *Roots {
	for i := range environ {
		environ[i] = m.expand(environ[i])
	}
	scratch := system{bundles: []string{m.dir + "/missing.pem", m.dir + "/system/bundle.pem"}, dirs: []string{m.dir + "/system"}}
	return newRoots(scratch, user{m.dir + "/home", environ, m.dir + "/etc"}).InProject(m.dir + "/project")
}

func (m machine) trusts(r *Roots, a *Authority, host string) bool {
	chain := chainFor(m.T, a, host)
	_, err := chain[0].Verify(x509.VerifyOptions{DNSName: host, Roots: r.Pool()})
	if verdict := r.Verify(host, chain); (verdict == nil) != (err == nil) {
		m.Errorf("for %s, Verify says %v and the pool %v", host, verdict, err)
	}
	return err == nil
}

func TestCompanyAuthorities(t *testing.T) {
	for _, c := range []struct {
		variable, file, contents string
		override                 string
		onlyInside               bool
	}{
		{variable: "SSL_CERT_FILE=@/certs/company.pem"},
		{variable: "SSL_CERT_DIR=@/none:@/certs"},
		{variable: "NODE_EXTRA_CA_CERTS=@/certs/company.pem"},
		{variable: "REQUESTS_CA_BUNDLE=@/certs"},
		{variable: "CURL_CA_BUNDLE=@/certs/company.pem"},
		{variable: "GIT_SSL_CAINFO=@/certs/company.pem"},
		{variable: "AWS_CA_BUNDLE=@/certs/company.pem"},
		{variable: "CODEX_CA_CERTIFICATE=@/certs/company.pem", override: "CODEX_CA_CERTIFICATE"},
		{variable: "NPM_CONFIG_CAFILE=@/certs/company.pem", override: "npm_config_cafile"},
		{file: "home/.gitconfig", contents: "[http \"https://company.test\"]\n\tsslCAInfo = ~/../certs/company.pem\n"},
		{variable: "CERTS=@/certs", file: "home/.npmrc", contents: "cafile=${CERTS}/company.pem\n", override: "npm_config_cafile"},
		{file: "home/.npmrc", contents: `ca[]="INLINE"`, override: "npm_config_cafile"},
		{file: "home/.yarnrc", contents: `cafile "@/certs/company.pem"`, override: "YARN_CAFILE"},
		{file: "home/.yarnrc.yml", contents: "httpsCaFilePath: @/certs/company.pem # ours", override: "YARN_HTTPS_CA_FILE_PATH"},
		{file: "home/.config/pip/pip.conf", contents: "[global]\r\ncert = @/certs/company.pem\r\n"},
		{file: "home/.cargo/config.toml", contents: "[http]\ncainfo = '@/certs/company.pem'\n"},
		{file: "home/.curlrc", contents: "--cacert @/certs/company.pem"},
		{variable: "SSL_CERT_FILE=../certs/company.pem", onlyInside: true},
		{file: "project/.npmrc", contents: "cafile=@/certs/company.pem", override: "npm_config_cafile", onlyInside: true},
		{file: "project/.git/config", contents: "[http]\nsslCAInfo = ../certs/company.pem", onlyInside: true},
		{file: "project/.yarnrc.yml", contents: "caFilePath: ../certs/company.pem\nyarnPath: .yarn/yarn-3.6.4.cjs", override: "YARN_CA_FILE_PATH", onlyInside: true},
	} {
		t.Run(c.variable+c.file, func(t *testing.T) {
			m := newMachine(t)
			if m.trusts(m.roots(), m.company, "company.test") {
				t.Fatal("the company is trusted without a setting")
			}
			m.write("project/yarn.lock", "# yarn lockfile v1\n")
			if c.file != "" {
				m.write(c.file, strings.Replace(m.expand(c.contents), "INLINE", strings.ReplaceAll(string(m.company.PEM()), "\n", `\n`), 1))
			}
			r, own := m.roots(c.variable), mustNew(t, "own.test")
			if got := m.trusts(r, m.company, "company.test"); got == c.onlyInside {
				t.Errorf("the keeper trusts the company: %v", got)
			}
			bundle := r.Files([]*Authority{own}, false)[BundleName]
			if !m.trusts(r, m.public, "public.test") || m.trusts(r, own, "own.test") {
				t.Error("the keeper must trust the system's authority, and not its own")
			}
			for _, a := range []*Authority{own, m.public, m.company} {
				if n := bytes.Count(bundle, a.PEM()); n != 1 {
					t.Errorf("the bundle has the authority for %v %d times", a.names.exact, n)
				}
			}
			env := r.Environ(r.user.environ, "/in", false, netip.AddrPort{})
			if c.override != "" && envlist.Get(env, c.override) != "/in/"+BundleName {
				t.Errorf("%s is not overridden in %q", c.override, env)
			}
			if slices.ContainsFunc(env, func(entry string) bool { return strings.HasSuffix(entry, "company.pem") }) {
				t.Errorf("a variable still names only the company: %q", env)
			}
		})
	}
}

func TestVerifyDoesWithoutThePool(t *testing.T) {
	m := newMachine(t)
	r := m.roots()
	r.pool = x509.NewCertPool
	// A Mac always asks the pool, for its verifier.
	if err := r.Verify("public.test", chainFor(t, m.public, "public.test")); (err == nil) == (runtime.GOOS == "darwin") {
		t.Errorf("got %v", err)
	}
}

func TestVerifyChecksTheName(t *testing.T) {
	m := newMachine(t)
	chain := chainFor(t, m.public, "public.test")
	for host, want := range map[string]bool{"public.test": true, "a.public.test": false, "10.0.0.1": false, "": false} {
		if err := m.roots().Verify(host, chain); (err == nil) != want {
			t.Errorf("%q: %v", host, err)
		}
	}
}

func TestAuthorityOnlyInTheSystemsDirectory(t *testing.T) {
	m := newMachine(t)
	m.write("system/dropped.pem", string(m.company.PEM()))
	r := m.roots()
	if !m.trusts(r, m.company, "company.test") {
		t.Error("the keeper does not trust it")
	}
	if got := envlist.Get(r.Environ(nil, "/in", false, netip.AddrPort{}), "SSL_CERT_DIR"); got != m.dir+"/system" {
		t.Errorf("programs are sent to %q", got)
	}
}

func TestOnlyCertificatesAreCopied(t *testing.T) {
	m, own := newMachine(t), mustNew(t, "own.test")
	const key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
	m.write("mixed.pem", "password\n"+beginCertificate+"\nMIIB\n"+key+beginCertificate+"\nc2VjcmV0\n"+endCertificate+"\n"+
		strings.ReplaceAll(string(m.company.PEM()), "\n", "\r\n")+key)
	files := m.roots("NODE_EXTRA_CA_CERTS=@/mixed.pem").Files([]*Authority{own}, true)
	want := map[string][]byte{
		BundleName: slices.Concat(m.public.PEM(), m.company.PEM(), own.PEM()),
		extraName:  slices.Concat(own.PEM(), m.company.PEM()),
	}
	if len(files) != len(want) {
		t.Errorf("without a JVM there are %d files", len(files))
	}
	for name := range want {
		if !bytes.Equal(files[name], want[name]) {
			t.Errorf("%s is\n%.3000s", name, files[name])
		}
	}
}

func TestLaterFilesLeaveEarlierOnesAlone(t *testing.T) {
	m, first, second := newMachine(t), mustNew(t, "a.test"), mustNew(t, "b.test")
	m.write("system/bundle.pem", string(m.public.PEM()))
	r := m.roots()
	before, after := r.Files([]*Authority{first}, false), r.Files([]*Authority{second, first}, false)
	if !bytes.Equal(before[BundleName], slices.Concat(m.public.PEM(), first.PEM())) ||
		!bytes.Equal(after[BundleName], slices.Concat(m.public.PEM(), second.PEM(), first.PEM())) {
		t.Errorf("the bundles are\n%s\nand\n%s", before[BundleName], after[BundleName])
	}
}

func TestJavaKeepsWhatItTrusted(t *testing.T) {
	m, own, builtIn := newMachine(t), mustNew(t, "own.test"), mustNew(t, "jdk.test")
	encode := func(encoder *pkcs12.Encoder, a *Authority, password string) string {
		certificate, err := x509.ParseCertificate(a.der)
		if err != nil {
			t.Fatal(err)
		}
		data, err := encoder.EncodeTrustStore([]*x509.Certificate{certificate}, password)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	m.write("my store.p12", encode(pkcs12.Modern2023, m.company, "hunter2"))
	for _, cacerts := range []string{string(writeJKS([][]byte{builtIn.der}, "other")), encode(pkcs12.Passwordless, builtIn, "")} {
		m.write("jdk/lib/security/cacerts", cacerts)
		r := m.roots("JAVA_HOME=@/jdk", "JAVA_TOOL_OPTIONS=-Xmx1g", `MAVEN_OPTS=-Djavax.net.ssl.trustStore="@/my store.p12" -Djavax.net.ssl.trustStorePassword=hunter2`)
		got := readKeyStore(r.Files([]*Authority{own}, true)[javaName], "")
		if !slices.EqualFunc(got, [][]byte{builtIn.der, m.company.der, own.der}, bytes.Equal) {
			t.Errorf("the store has %d certificates, and not the JDK's, the user's and escrow's", len(got))
		}
		if !m.trusts(r, m.company, "company.test") {
			t.Error("the keeper does not trust the user's store")
		}
		env := r.Environ(r.user.environ, "/in side", true, netip.MustParseAddrPort("127.0.0.1:99"))
		options := envlist.Get(env, "JAVA_TOOL_OPTIONS")
		if !strings.HasPrefix(options, "-Xmx1g ") || javaOption(options, "-Dhttps.proxyPort") != "99" {
			t.Errorf("the options are %q", options)
		}
		for _, options := range []string{options, envlist.Get(env, "MAVEN_OPTS")} {
			if javaOption(options, storeProperty) != "/in side/"+javaName || javaOption(options, storeProperty+"Password") != storePassword {
				t.Errorf("the options are %q", options)
			}
		}
		if got := envlist.Get(r.Environ(r.user.environ, "/in", false, netip.AddrPort{}), "JAVA_TOOL_OPTIONS"); got != "-Xmx1g" {
			t.Errorf("unasked, the options became %q", got)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(writeJKS([][]byte{{1, 2}}, ""))
	f.Add([]byte(beginCertificate + "\nMAA=\n" + endCertificate))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, der := range readJKS(bytes.TrimPrefix(data, []byte(jksHeader))) {
			subjectOf(der)
		}
		plainCertificateBags(data)
		for _, block := range certificateBlocks(data) {
			if bytes.Count(block, []byte("-")) != 20 {
				t.Errorf("%q is more than one block", block)
			}
		}
	})
}
