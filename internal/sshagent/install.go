package sshagent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/text"
)

// SocketName is where in its directory the sandbox looks for the agent.
const SocketName = "agent.sock"

// Layout says how the sandbox will see what Install writes.
type Layout struct {
	// Dir is the sandbox's name for the directory.
	Dir string
	// Readable reports whether the sandbox may read a file of the host.
	Readable func(path string) bool
	// ProxyCommand is set if ssh cannot connect by itself.
	ProxyCommand string
}

// Install writes what ssh and git need in the sandbox into an empty directory.
//
// The user's own ssh_config would not do, even if it could be read. It may hold secrets, and it
// names agents, control sockets and keys that the sandbox cannot reach. ssh has no variable for
// another file, and takes the home from the password file, so scripts give it the option -F.
func (a *Agent) Install(dir string, layout Layout) error {
	in := installation{settings: a.settings, Layout: layout, files: map[string]string{}, publicKeys: map[string]string{}}
	in.addPublicKeys()
	in.addConfigs()
	for _, program := range []string{"ssh", "scp", "sftp"} {
		in.addScript(program, "-F", in.path("config"))
	}
	in.addScript("ssh-keygen")
	if err := os.Mkdir(filepath.Join(dir, "bin"), 0o700); err != nil {
		return err
	}
	for name, contents := range in.files {
		mode := os.FileMode(0o600)
		if filepath.Dir(name) == "bin" {
			mode = 0o700
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(contents), mode); err != nil {
			return err
		}
	}
	return nil
}

type installation struct {
	*settings
	Layout
	files      map[string]string // contents, by name in the directory
	publicKeys map[string]string // the file to use in place of a key file of the host
}

func (in installation) path(name string) string { return filepath.Join(in.Dir, name) }

// addPublicKeys copies the public keys that the sandbox cannot find by itself.
// Given a private key that they cannot read, ssh and ssh-keygen look for its .pub and ask the agent.
func (in installation) addPublicKeys() {
	for i, path := range in.keyFiles {
		if _, err := os.Stat(path + ".pub"); err == nil && in.Readable(path+".pub") {
			continue
		}
		if key, ok := publicKeyOf(path); ok {
			name := fmt.Sprintf("key%d.pub", i)
			in.files[name] = string(ssh.MarshalAuthorizedKey(key))
			in.publicKeys[path], in.publicKeys[path+".pub"] = in.path(name), in.path(name)
		}
	}
}

func (in installation) addConfigs() {
	// ssh adds a new host to the first file, and that must not become a change to the user's.
	knownHosts := []string{in.path("known_hosts")}
	var unreadable []byte
	for _, path := range in.knownHosts {
		if in.Readable(path) {
			knownHosts = append(knownHosts, path)
		} else if data, err := readFile(path); err == nil {
			unreadable = append(append(unreadable, data...), '\n')
		}
	}
	in.files["known_hosts"] = string(unreadable)
	top := "UpdateHostKeys no\nUserKnownHostsFile " + quoteWords(knownHosts...) + "\n" + in.include(in.tops)
	if in.ProxyCommand != "" {
		top += "Match !host localhost,127.0.0.1,::1\nProxyCommand " + in.ProxyCommand + "\n"
	}
	in.files["config"] = top
	for _, file := range in.configs {
		var kept strings.Builder
		for _, line := range file.lines {
			kept.WriteString(in.rewrite(line))
		}
		in.files[configName(file)] = kept.String()
	}
}

func configName(file *configFile) string { return fmt.Sprintf("config%d", file.number) }

func (in installation) include(files []*configFile) (lines string) {
	for _, file := range files {
		lines += "Include " + quoteWords(in.path(configName(file))) + "\n"
	}
	return lines
}

// rewrite returns what the sandbox is given for a line of ssh_config. A keyword that is not known to be harmless is left out.
func (in installation) rewrite(line configLine) string {
	asWritten := line.keyword + " " + line.rest + "\n"
	switch line.keyword {
	case "include":
		return in.include(line.included)
	case "identityfile", "certificatefile":
		// A variable's value is given only as part of the name of a file that exists.
		path := in.expand(line.words[0])
		if _, err := os.Stat(path); err != nil && strings.Contains(line.rest, "${") {
			return ""
		}
		return line.keyword + " " + quoteWords(cmp.Or(in.publicKeys[path], path)) + "\n"
	case "match":
		// A command may hold a secret, and would give another answer in the sandbox.
		if slices.ContainsFunc(line.words, isExecCriterion) {
			return "Host !*\n"
		}
		return asWritten
	case "proxycommand":
		if line.words[0] == "none" || line.words[0] == "ssh" && slices.Contains(line.words, "-W") {
			return asWritten
		}
	case "host", "hostname", "user", "port", "identitiesonly", "hostkeyalias", "proxyjump", "tag", "ignoreunknown",
		"addressfamily", "batchmode", "compression", "connectionattempts", "connecttimeout", "loglevel", "requesttty", "sendenv",
		"serveralivecountmax", "serveraliveinterval", "tcpkeepalive", "stricthostkeychecking", "preferredauthentications", "pubkeyauthentication",
		"canonicaldomains", "canonicalizefallbacklocal", "canonicalizehostname", "canonicalizemaxdots",
		"casignaturealgorithms", "ciphers", "hostkeyalgorithms", "kexalgorithms", "macs", "pubkeyacceptedalgorithms", "pubkeyacceptedkeytypes":
		return asWritten
	}
	return ""
}

func isExecCriterion(word string) bool {
	name, _, _ := strings.Cut(strings.TrimPrefix(word, "!"), "=")
	return strings.EqualFold(name, "exec")
}

func quoteWords(words ...string) string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = `"` + escape.Replace(word) + `"`
	}
	return strings.Join(quoted, " ")
}

// addScript adds a script that runs the host's program with options, and with a public key in place of each key file.
func (in installation) addScript(program string, options ...string) {
	real, found := lookPath(program, envlist.Get(in.environ, "PATH"))
	if !found {
		return
	}
	script := "#!/bin/sh\n"
	if len(in.publicKeys) > 0 {
		script += "for word do\n\tcase $option in -[if]) case $word in\n"
		for _, path := range slices.Sorted(maps.Keys(in.publicKeys)) {
			// In a copy, the home has a prefix.
			script += fmt.Sprintf("\t*%s) word=%s ;;\n", text.ShellJoin(path), text.ShellJoin(in.publicKeys[path]))
		}
		script += "\tesac esac\n\toption=$word\n\tshift\n\tset -- \"$@\" \"$word\"\ndone\n"
	}
	in.files["bin/"+program] = script + "exec " + text.ShellJoin(append([]string{real}, options...)...) + " \"$@\"\n"
}

func lookPath(program, searchPath string) (path string, found bool) {
	for _, dir := range filepath.SplitList(searchPath) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(path) {
			return path, true
		}
	}
	return "", false
}

// Environ returns env with the variables that make ssh and git use what Install has put into dir.
func Environ(env []string, dir string) []string {
	bin := filepath.Join(dir, "bin")
	env = envlist.Set(env, "SSH_AUTH_SOCK", filepath.Join(dir, SocketName))
	env = envlist.Set(env, "PATH", bin+":"+cmp.Or(envlist.Get(env, "PATH"), "/usr/bin:/bin"))
	// A login shell sets PATH anew, so git is given whole paths.
	env = envlist.Set(env, "GIT_SSH", cmp.Or(envlist.Get(env, "GIT_SSH"), filepath.Join(bin, "ssh")))
	// Any other signer, such as 1Password's, needs something outside the sandbox.
	return envlist.AddGitSetting(env, "gpg.ssh.program", filepath.Join(bin, "ssh-keygen"))
}
