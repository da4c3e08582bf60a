package gitrepo

import (
	"os"
	"strings"
)

// SSHKeys lists the key files that git's configuration names for a work tree: the signing key, and
// those that core.sshCommand gives to ssh. They need not exist. If the work tree has no repository,
// it lists those of the user's own configuration.
func SSHKeys(workTree, home string) (signing, login []string) {
	repo, err := Open(workTree)
	if err != nil {
		repo = &Repo{GitDir: os.DevNull, CommonDir: os.DevNull}
	}
	for _, s := range repo.loadConfig(home, true).settings {
		switch s.key {
		case "user.signingkey":
			if !strings.HasPrefix(s.value, "key::") && !strings.HasPrefix(s.value, "ssh-") {
				signing = append(signing, expandPath(s.value, home, workTree))
			}
		case "core.sshcommand":
			words := shellWords(strings.NewReplacer("$HOME", "~", "${HOME}", "~").Replace(s.value), 0)
			for i := 1; i < len(words); i++ {
				if words[i-1] == "-i" {
					login = append(login, expandPath(words[i], home, workTree))
				}
			}
		}
	}
	return signing, login
}
