package standin

import (
	"encoding/pem"
	"strings"
)

func parseNpmrc(d *document) bool {
	return d.parseLines("#;", func(pos int) (*node, int) {
		separator := until(d.text, pos, "=#;\r\n")
		key := d.unquoted(span{pos, skipBack(d.text, span{pos, separator}, blanks)})
		if len(key.text) > 2 && at(key.text, 0, `"'`) && key.text[0] == key.text[len(key.text)-1] {
			key = d.quoted(key.start, key.end-1)
		}
		if !isNpmKey(key.text) {
			return nil, 0
		}
		n := d.root.add(&node{key: key})
		if !at(d.text, separator, "=") {
			if !listed(npmSwitches, squash(key.text)) {
				return nil, 0
			}
			return n, key.end
		}
		value := npmrcValue(d, skip(d.text, separator+1, blanks))
		_, unscoped := splitScopedKey(key.text)
		if !couldBeAssignment(scalar{text: unscoped}, value) {
			return nil, 0
		}
		n.value = &value
		return n, value.end
	})
}

func isNpmKey(name string) bool {
	scope, key := splitScopedKey(name)
	if scope == name {
		return only(strings.TrimSuffix(name, "[]"), nameBytes)
	}
	return key != "" && !strings.ContainsAny(name, whitespace) &&
		(strings.HasPrefix(scope, "//") || schemeEnd(scope) > 0 || only(scope, nameBytes+"@/${}"))
}

func npmrcValue(d *document, start int) scalar {
	end := lineEnd(d.text, start)
	if at(d.text, start, `"'`) {
		if closing := closingQuote(d.text[:end], start); closing >= 0 && d.endsLine(closing+1, "#;") {
			return d.quoted(start, closing)
		}
	}
	for pos := start; pos < end; pos++ {
		switch {
		case d.text[pos] == '\\':
			pos++
		case at(d.text, pos, "#;"):
			// To cut a URL in the middle of its password would make the first half look like a port.
			wordEnd := until(d.text, pos, whitespace)
			if at(d.text, pos-1, blanks) || !strings.Contains(d.text[pos:wordEnd], "@") {
				end = pos
			}
			pos = wordEnd
		}
	}
	return d.unquoted(span{start, skipBack(d.text, span{start, end}, blanks)})
}

// These lists have the settings of npm, Yarn and pnpm as squash spells them. A setting that only
// takes a boolean or a small number needs no entry.
const (
	npmAddresses = `registry proxy httpproxy httpsproxy npmregistryserver npmpublishregistry npmauditregistry
		disturl nodemirror mirror initauthorurl`
	npmUsers    = "username email initauthoremail"
	npmSettings = `access allowdirectory allowfile allowgit allowremote allowscripts also auditlevel authtype before browser cache
		cafile certfile keyfile cidr cpu editor git globalconfig heading include initauthorname initlicense initmodule inittype
		initversion installstrategy libc localaddress location loglevel logsdir message minreleaseageexclude nodegyp noproxy omit
		only os packdestination prefix preid python replaceregistryhost saveprefix sbomformat sbomtype scope scriptshell shell tag
		tagversionprefix tmp umask useragent userconfig viewer workspace color progress runtime target arch msvsversion

		cachefolder globalfolder modulesfolder linkfolder yarnofflinemirror yarnpath lastupdatecheck mutex
		versiontagprefix versiongitmessage

		approvedgitrepositories cachemigrationmode changesetbaserefs changesetignorepatterns checksumbehavior compressionlevel
		constraintspath defaultlanguagename defaultprotocol defaultsemverrangeprefix deferredversionfolder cafilepath
		httpscafilepath httpscertfilepath httpskeyfilepath immutablepatterns initscope injectenvironmentfiles installstatepath
		nmhoistinglimits nmmode nodelinker nodepackagemaptype npmauditexcludepackages npmauditignoreadvisories npmminimalagegate
		npmpreapprovedpackages npmpublishaccess patchfolder pnpdatapath pnpfallbackmode pnpignorepatterns pnpmode pnpshebang
		pnpunpluggedfolder pnpzipbackend pnpmstorefolder progressbarstyle rcfilename taskpoolmode unsafehttpwhitelist
		virtualfolder winlinktype

		storedir cachedir statedir modulesdir globaldir globalbindir virtualstoredir lockfiledir patchesdir hoistpattern
		publichoistpattern hoistinglimits packageimportmethod resolutionmode linkworkspacepackages saveworkspaceprotocol
		nodeversion usenodeversion pnpmfile globalpnpmfile npmpath reporter publishbranch gitshallowhosts tokenhelper catalogmode
		verifydepsbeforerun onlybuiltdependencies neverbuiltdependencies ignoredbuiltdependencies minimumreleaseageexclude trustpolicy`

	// npmSwitches are the switches that are written without a value.
	npmSwitches = `alwaysauth audit autoinstallpeers enginestrict force fund global ignorescripts legacypeerdeps offline
		packagelock preferoffline progress save savedev saveexact shamefullyhoist strictpeerdependencies strictssl unsafeperm`
)

// npmRule chooses the rule for a setting of npm, Yarn or pnpm, which share many.
func npmRule(path []string) rule {
	scope, name := splitScopedKey(path[len(path)-1])
	if strings.HasPrefix(name, "--") {
		// Yarn 1 takes a command's flags as --install.flag.
		name = name[strings.LastIndex(name, ".")+1:]
	}
	switch key := squash(name); {
	case name == "_password":
		return wholeAs(encoded)
	case name == "_auth", key == "npmauthident":
		return wholeAs(basicAuth)
	case listed(npmAddresses, key), scope == "node-mirror":
		return registryURL
	case listed("mirror site", lastWord(name)) && !listed(npmSettings, key) && !namesSecret(name):
		// Packages that download binaries have settings such as electron_mirror and sass_binary_site.
		return urlOrUnknown(name)
	case listed(npmUsers, key):
		return userName
	case listed(npmSettings, key):
		return setting
	case key == "nodeoptions":
		return runtimeOptions
	case key == "ca", key == "cert":
		return certificates
	}
	return unknown(name)
}

// certificates is the rule for certificates in PEM form, which are public, and without which no
// connection succeeds.
func certificates(value string) []part {
	text := strings.ReplaceAll(value, `\n`, "\n")
	var again []byte
	for block, rest := pem.Decode([]byte(text)); block != nil && block.Type == "CERTIFICATE" && len(block.Headers) == 0; block, rest = pem.Decode(rest) {
		again = append(again, pem.EncodeToMemory(block)...)
	}
	// pem.Decode skips what it does not know, so the certificates must account for all of the text.
	compact := func(s string) string { return strings.Join(strings.Fields(s), "") }
	return wholeUnless(value == "null" || compact(string(again)) == compact(text), value)
}
