package standin

import "strings"

// runtimeOptions is the rule for the arguments of a JVM or of Node.js.
func runtimeOptions(value string) (parts []part) {
	previous := ""
	for pos := skip(value, 0, whitespace); pos < len(value); {
		end := until(value, pos, whitespace+`"'`)
		for at(value, end, `"'`) {
			closing := closingQuote(value, end)
			if closing < 0 {
				return whole(value)
			}
			end = until(value, closing+1, whitespace+`"'`)
		}
		parts = append(parts, shift(secretsInOption(previous, value[pos:end]), pos)...)
		previous, pos = value[pos:end], skip(value, end, whitespace)
	}
	return parts
}

const (
	moduleOptions = "--add-opens --add-exports --add-modules --add-reads --enable-native-access"
	pathOptions   = "--require -r --import --loader --dns-result-order --unhandled-rejections --disable-warning"
)

func secretsInOption(previous, option string) []part {
	name, value, _ := strings.Cut(option, "=")
	isModule := func(text string) bool { return only(text, nameBytes+"/=,") && !looksRandom(text) }
	switch {
	case listed(moduleOptions, previous):
		return wholeUnless(isModule(option), option)
	case listed(pathOptions, previous):
		return setting(option)
	case !strings.HasPrefix(name, "-") || !only(name, nameBytes+":+/*,") || looksRandom(name):
		return whole(option)
	case value == "":
		isKnown := strings.HasPrefix(name, "--") || at(name, 1, "XD") || listed("-ea -da -esa -dsa -server -client -r -verbose:gc -verbose:class", name)
		return wholeUnless(isKnown, option)
	}
	var r rule
	switch {
	case listed(moduleOptions, name) && isModule(value), onlyReferences(value):
		return nil
	case listed(pathOptions, name), strings.HasPrefix(name, "-XX:") && !strings.HasPrefix(name, "-XX:On") && !namesSecret(name):
		r = setting
	case name == "-Dkotlin.daemon.jvm.options":
		r = func(nested string) []part {
			return wholeUnless(runtimeOptions(strings.Trim(nested, `"`)) == nil, nested)
		}
	default:
		r = javaPropertyRule(strings.TrimPrefix(name, "-D"))
	}
	return shift(r(value), len(name)+1)
}

const javaSettings = `file.encoding sun.jnu.encoding user.language user.country user.region user.variant user.timezone user.home
	java.io.tmpdir java.home java.library.path java.security.egd https.protocols jdk.tls.client.protocols
	http.proxyHost https.proxyHost socksProxyHost http.nonProxyHosts https.nonProxyHosts
	javax.net.ssl.trustStore javax.net.ssl.trustStoreType javax.net.ssl.keyStore javax.net.ssl.keyStoreType
	jdk.http.auth.tunneling.disabledSchemes jdk.http.auth.proxying.disabledSchemes
	maven.repo.local maven.compiler.source maven.compiler.target maven.compiler.release project.build.sourceEncoding
	gpg.executable gpg.keyname gpg.homedir signing.keyId signing.secretKeyRingFile
	signing.gnupg.executable signing.gnupg.keyName signing.gnupg.homeDir`

// javaPropertyRule chooses the rule for a system property, or a property of a Gradle or Maven build.
func javaPropertyRule(name string) rule {
	last := lastWord(name)
	switch {
	case listed(javaSettings, name):
		return setting
	case last == "user" || strings.HasSuffix(squash(name), "username"):
		if !strings.Contains(squash(name), "token") {
			return userName
		}
	case namesSecret(name):
	case listed("version group", last):
		return func(value string) []part { return wholeUnless(only(value, nameBytes+"+") && isWordy(value), value) }
	case listed("url uri repository repo mirror", last) && isRepositoryName(name):
		return urlOrUnknown(name)
	}
	return unknown(name)
}

func isRepositoryName(name string) bool {
	for _, word := range words(name) {
		if listed("repo repository registry mirror maven nexus artifactory snapshot snapshots release releases", word) {
			return true
		}
	}
	return false
}
