package main

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/escrow/escrow/internal/text"
)

var denyGlobs = []string{
	".env*", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate", "*.tfvars",
	"*.kdbx", "id_rsa*", "secrets/", "**/private/*.json", "*secret*.yaml", "service-account*.json",
}

func benchDenies(u *user) error {
	bubblewrap, err := u.bubblewrap()
	if err != nil {
		return err
	}
	run := []string{"escrow", "run"}
	for _, glob := range denyGlobs {
		run = append(run, "-d", glob)
	}
	measure := func(files int) error {
		// The commit packs the objects, and must not go on with that in the background.
		if err := u.sh("git add -A && git -c gc.autoDetach=false commit -qm more && echo secret >go/deploy.key && sync"); err != nil {
			return err
		}
		if err := u.do(slices.Concat(run, []string{"--", "sh", "-c", "cat README && ! grep secret go/deploy.key"})...); err != nil {
			return fmt.Errorf("the denies are not in force: %w", err)
		}
		return compare(fmt.Sprintf("Start true with %d deny globs in a repository of %s", len(denyGlobs), text.Count(files, "file")), 50,
			bubblewrap,
			contender{"escrow", u.timed(slices.Concat(run, []string{"--", "true"})...)},
		)
	}

	files, err := u.copyGoSource(filepath.Join(u.project, "go"))
	if err != nil {
		return err
	}
	if err := measure(files); err != nil {
		return err
	}
	if err := u.sh("rm go/deploy.key; for i in 1 2 3 4 5 6 7 8 9; do cp -R go go$i; done"); err != nil {
		return err
	}
	return measure(10 * files)
}
