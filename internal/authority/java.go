package authority

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/escrow/escrow/internal/envlist"
)

const (
	storeProperty = "-Djavax.net.ssl.trustStore"
	// storePassword is the one that every JDK's own store has. It protects nothing.
	storePassword = "changeit"
)

// javaVariables hold options for the JVM. Every JVM reads the first, and the others win over it.
var javaVariables = []string{"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS", "_JAVA_OPTIONS"}

// javaTrust is what the user's JVM trusts. Its entries are DER.
type javaTrust struct {
	builtIn, named [][]byte
}

// findJava returns nil if no JVM is installed.
func (u user) findJava() *javaTrust {
	var homes []string
	if home := u.getenv("JAVA_HOME"); filepath.IsAbs(home) && exists(home) {
		homes = append(homes, home)
	}
	for _, dir := range filepath.SplitList(u.getenv("PATH")) {
		if program := filepath.Join(dir, "java"); filepath.IsAbs(dir) && exists(program) {
			// A Mac has this program with or without a JVM.
			if resolved, err := filepath.EvalSymlinks(program); err == nil && (resolved != "/usr/bin/java" || !exists("/Library/Java")) {
				homes = append(homes, filepath.Dir(filepath.Dir(resolved)))
			}
			break
		}
	}
	if len(homes) == 0 {
		homes, _ = filepath.Glob("/Library/Java/JavaVirtualMachines/*/Contents/Home")
	}
	if len(homes) == 0 {
		return nil
	}
	found := &javaTrust{named: u.javaAuthorities()}
	for _, home := range homes {
		for _, name := range []string{"lib/security/jssecacerts", "lib/security/cacerts", "jre/lib/security/jssecacerts", "jre/lib/security/cacerts"} {
			if found.builtIn = readKeyStore(readFile(filepath.Join(home, name)), storePassword); found.builtIn != nil {
				return found
			}
		}
	}
	return found
}

// javaAuthorities returns the certificates in the trust stores that the user's options name.
func (u user) javaAuthorities() (certificates [][]byte) {
	password := storePassword
	for _, name := range javaVariables {
		options := u.getenv(name)
		password = cmp.Or(javaOption(options, storeProperty+"Password"), password)
		if path := javaOption(options, storeProperty); filepath.IsAbs(path) {
			certificates = append(certificates, readKeyStore(readFile(path), password)...)
		}
	}
	return certificates
}

// javaOption returns a property's last value. The JVM splits options at spaces outside quotes, and knows no escapes.
func javaOption(options, property string) (value string) {
	var word strings.Builder
	var quote rune
	for _, c := range options + " " {
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && unicode.IsSpace(c):
			if rest, found := strings.CutPrefix(word.String(), property+"="); found {
				value = rest
			}
			word.Reset()
		default:
			word.WriteRune(c)
		}
	}
	return value
}

// store returns a trust store with what Java trusts already, and the PEM blocks in added. Those in system take the place
// of a JDK's own store that was not found, as behind a version manager's shim.
func (j *javaTrust) store(added, system [][]byte) []byte {
	if j.builtIn == nil {
		added = slices.Concat(added, system)
	}
	certificates := slices.Concat(j.builtIn, j.named)
	for _, block := range added {
		if der := decodeBlock(block); der != nil {
			certificates = append(certificates, der)
		}
	}
	return writeJKS(certificates, storePassword)
}

// javaEnviron puts its options after the user's, because the last one wins.
func javaEnviron(env []string, store string, proxy netip.AddrPort) []string {
	if strings.Contains(store, `"`) {
		store = "'" + store + "'"
	} else if strings.ContainsAny(store, " \t'") {
		store = `"` + store + `"`
	}
	trust := storeProperty + "=" + store
	// A type or a password would also apply to a store that a command names for itself, so they only replace the user's.
	if slices.ContainsFunc(javaVariables, func(name string) bool { return strings.Contains(envlist.Get(env, name), storeProperty) }) {
		trust += " " + storeProperty + "Type=JKS " + storeProperty + "Password=" + storePassword
	}
	for i, name := range javaVariables {
		options := envlist.Get(env, name)
		before := options
		if i == 0 || strings.Contains(before, storeProperty) {
			options += " " + trust
		}
		if proxy.IsValid() && (i == 0 || strings.Contains(before, ".proxyHost=")) {
			options += fmt.Sprintf(" -Dhttp.proxyHost=%[1]s -Dhttp.proxyPort=%[2]d -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]d", proxy.Addr(), proxy.Port())
		}
		if options != before {
			env = envlist.Set(env, name, strings.TrimSpace(options))
		}
	}
	return env
}
