package authority

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/envlist"
)

// The names of the files for the sandbox.
const (
	// BundleName has escrow's authorities and all of the host's.
	BundleName = "ca-bundle.pem"
	// extraName has what Node and Deno add to the authorities that they have built in. The bundle would slow each start of theirs.
	extraName = "ca-extra.pem"
	javaName  = "ca-java.jks"
)

var (
	// bundleVariables replace a program's authorities, and win over its settings. They are always set.
	bundleVariables = []string{
		"SSL_CERT_FILE", // OpenSSL, Python, Ruby, Go, uv, rustls-native-certs
		"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
	}
	// addingVariables add to a program's authorities. They are always set.
	addingVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
	// overridingVariables win over those above, so they are replaced if the user has set them.
	overridingVariables = []string{
		"CODEX_CA_CERTIFICATE", "NIX_SSL_CERT_FILE", "YARN_CAFILE", "YARN_CA_FILE_PATH", "YARN_HTTPS_CA_FILE_PATH", "pnpm_config_cafile",
		"PNPM_CONFIG_CAFILE", "CONDA_SSL_VERIFY", "BUNDLE_SSL_CA_CERT", "COMPOSER_CAFILE", "HEX_CACERTS_PATH", "PERL_LWP_SSL_CA_FILE",
	}
)

// Files gives the files for the sandbox by base name. They must lie together in one directory.
func (r *Roots) Files(own []*Authority, forJava bool) map[string][]byte {
	t := r.trust()
	var added blockSet
	project := r.project()
	for _, path := range project.paths {
		addPath(&added, path)
	}
	added.add([]byte(project.inline))
	var blocks [][]byte
	for _, authority := range own {
		blocks = append(blocks, certificateBlocks(authority.PEM())...)
	}
	blocks = append(blocks, added.blocks...)
	files := map[string][]byte{BundleName: t.bundle(blocks)}
	if !t.nodeHasBundle {
		files[extraName] = joinBlocks(slices.Concat(blocks, t.forNode.blocks))
	}
	if forJava && r.java() != nil {
		files[javaName] = r.java().store(slices.Concat(blocks, t.certificates.blocks[t.fromSystem:]), t.certificates.blocks[:t.fromSystem])
	}
	return files
}

// Environ returns env with the variables that make programs trust the files in dir. proxy, unless it is the zero value, is
// the HTTP proxy that Java must be told of in the isolations that have one.
func (r *Roots) Environ(env []string, dir string, forJava bool, proxy netip.AddrPort) []string {
	t := r.trust()
	bundle, extra := filepath.Join(dir, BundleName), filepath.Join(dir, extraName)
	if t.nodeHasBundle {
		extra = bundle
	}
	// npm reads its variables in any case, and takes the last.
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.EqualFold(name, "npm_config_ca") || strings.EqualFold(name, "npm_config_cafile")
	})
	for _, name := range slices.Concat(bundleVariables, r.overrides()) {
		env = envlist.Set(env, name, bundle)
	}
	env = envlist.Set(env, "SYSTEM_WGETRC", filepath.Join(dir, wgetName))
	if slices.Contains(t.settings.tools, "curl") {
		env = envlist.Set(env, "CURL_HOME", dir)
	}
	for _, name := range addingVariables {
		env = envlist.Set(env, name, extra)
	}
	if envlist.Get(env, "SSL_CERT_DIR") == "" {
		// rustls-native-certs no longer looks in the system's directory once SSL_CERT_FILE is set.
		if i := slices.IndexFunc(r.system.dirs, exists); i >= 0 {
			env = envlist.Set(env, "SSL_CERT_DIR", r.system.dirs[i])
		}
	}
	if forJava && r.java() != nil {
		env = javaEnviron(env, filepath.Join(dir, javaName), proxy)
	}
	return env
}

// overrides returns the variables that win over the settings in use. Without such a setting they would only slow a tool
// down, or hide the authorities that it has built in.
func (r *Roots) overrides() (variables []string) {
	project := r.project()
	for _, tool := range slices.Concat(r.trust().settings.tools, project.tools) {
		switch {
		case tool == "npm":
			variables = append(variables, "npm_config_cafile", "pnpm_config_cafile")
		case tool == "yarn1" && project.yarnVersion == 1:
			variables = append(variables, "YARN_CAFILE")
		case tool == "yarn" && project.yarnVersion == 3:
			variables = append(variables, "YARN_CA_FILE_PATH")
		case tool == "yarn":
			variables = append(variables, "YARN_HTTPS_CA_FILE_PATH")
		case tool == "conda":
			variables = append(variables, "CONDA_SSL_VERIFY")
		case tool == "bundler":
			variables = append(variables, "BUNDLE_SSL_CA_CERT")
		case slices.Contains(overridingVariables, tool):
			variables = append(variables, tool)
		}
	}
	return variables
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
