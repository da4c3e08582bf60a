package sshagent

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/policy"
)

const (
	maxFileSize     = 16 << 20
	maxIncludeDepth = 16 // ssh's own limit
	maxConfigFiles  = 256
)

// settings is what the user's ssh settings say for any host. Which of them apply to one host is left to ssh.
type settings struct {
	home    string
	environ []string

	sockets    []string // of the real agents
	keyFiles   []string
	loginKeys  int // how many of keyFiles, from the first, may log in
	knownHosts []string
	// configs are the files that ssh reads, of which it starts with those in tops.
	configs []*configFile
	tops    []*configFile
}

type configFile struct {
	number int // its index in configs
	lines  []configLine
}

type configLine struct {
	keyword  string // in lower case
	rest     string // as it was written
	words    []string
	included []*configFile
}

func readSettings(config Config) *settings {
	s := &settings{home: config.Home, environ: config.Environ}
	userDir := filepath.Join(config.Home, ".ssh")
	for _, name := range []string{"id_rsa", "id_ecdsa", "id_ed25519"} {
		s.keyFiles = append(s.keyFiles, filepath.Join(userDir, name))
	}
	s.knownHosts = []string{
		filepath.Join(userDir, "known_hosts"), filepath.Join(userDir, "known_hosts2"),
		filepath.Join(config.SystemDir, "ssh_known_hosts"), filepath.Join(config.SystemDir, "ssh_known_hosts2"),
	}
	s.tops = slices.Concat(s.readConfigs("config", userDir, 0), s.readConfigs("ssh_config", config.SystemDir, 0))
	s.sockets = appendPath(s.sockets, envlist.Get(s.environ, "SSH_AUTH_SOCK"))
	for _, path := range config.LoginKeys {
		s.addKeyFile(path)
	}
	s.loginKeys = len(s.keyFiles)
	for _, path := range config.SigningKeys {
		s.addKeyFile(path)
	}
	return s
}

// addKeyFile takes either half of a key.
func (s *settings) addKeyFile(path string) {
	s.keyFiles = appendPath(s.keyFiles, strings.TrimSuffix(path, ".pub"))
}

func appendPath(paths []string, path string) []string {
	if !filepath.IsAbs(path) || slices.Contains(paths, path) {
		return paths
	}
	return append(paths, path)
}

// readConfigs reads the files that match a pattern, which is relative to dir, and those that they include.
func (s *settings) readConfigs(pattern, dir string, depth int) (files []*configFile) {
	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(policy.Quote(dir), pattern)
	}
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		data, err := readFile(path)
		if err != nil || depth > maxIncludeDepth || len(s.configs) >= maxConfigFiles {
			continue
		}
		file := &configFile{number: len(s.configs)}
		s.configs, files = append(s.configs, file), append(files, file)
		for written := range strings.Lines(string(data)) {
			if line := parseConfigLine(written); len(line.words) > 0 {
				file.lines = append(file.lines, s.take(line, dir, depth))
			}
		}
	}
	return files
}

// take notes the paths that a line names, and returns the line with the files that it includes.
func (s *settings) take(line configLine, dir string, depth int) configLine {
	for _, word := range line.words {
		switch path := s.expand(word); line.keyword {
		case "include":
			line.included = append(line.included, s.readConfigs(path, dir, depth+1)...)
		case "identityagent":
			if name, isVariable := strings.CutPrefix(path, "$"); isVariable {
				path = envlist.Get(s.environ, name)
			}
			s.sockets = appendPath(s.sockets, path)
		case "identityfile":
			s.addKeyFile(path)
		case "userknownhostsfile", "globalknownhostsfile":
			s.knownHosts = appendPath(s.knownHosts, path)
		}
	}
	return line
}

// expand replaces what means the same for every host: ~, %d and ${NAME}.
func (s *settings) expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = s.home + "/" + rest
	}
	if strings.Contains(path, "${") {
		path = os.Expand(path, func(name string) string { return envlist.Get(s.environ, name) })
	}
	return strings.ReplaceAll(path, "%d", s.home)
}

func parseConfigLine(written string) configLine {
	const space = " \t\r\n"
	written = strings.Trim(written, space)
	end := strings.IndexAny(written, space+"=")
	if end <= 0 || written[0] == '#' {
		return configLine{}
	}
	line := configLine{keyword: strings.ToLower(written[:end])}
	line.words, line.rest = splitWords(strings.TrimLeft(written[end:], space+"="))
	return line
}

// splitWords splits a line's arguments as ssh does, and also returns them without their comment.
func splitWords(arguments string) (words []string, uncommented string) {
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(arguments); i++ {
		switch c := arguments[i]; {
		case c == '#' && !inWord:
			return words, strings.TrimSpace(arguments[:i])
		case c == '\\' && i+1 < len(arguments) && strings.IndexByte(`"'\ `, arguments[i+1]) >= 0:
			i++
			word, inWord = append(word, arguments[i]), true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, inWord = c, true
		case quote != 0 || c != ' ' && c != '\t':
			word, inWord = append(word, c), true
		case inWord:
			words, word, inWord = append(words, string(word)), nil, false
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, arguments
}

// readFile reads only a regular file, so that a pipe or a device cannot hold the keeper up.
func readFile(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return io.ReadAll(io.LimitReader(file, maxFileSize))
}
