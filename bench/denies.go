package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/escrow/escrow/internal/host"
	"github.com/escrow/escrow/internal/text"
)

var denyGlobs = []string{
	".env*", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate", "*.tfvars",
	"*.kdbx", "id_rsa*", "secrets/", "**/private/*.json", "*secret*.yaml", "service-account*.json",
}

// benchDenies shows whether a start depends on the size of the project.
func benchDenies(u *user) error {
	if err := host.WhyNoMaskLayer(); err != nil {
		fmt.Println("\nThere is no mask layer:", err)
	}
	bubblewrap, err := u.bubblewrap()
	if err != nil {
		return err
	}
	var contenders []contender
	for _, files := range []int{100, scaled(100_000)} {
		own := *u
		own.project = filepath.Join(u.home, fmt.Sprint("projects", files), "app")
		// The commit packs the objects, and must not go on with that in the background.
		err := u.sh(`git init -q "$1" && cd "$1" && "$2" `+helperFiles+` "$3" && git add -A && git -c gc.autoDetach=false commit -qm files &&
			echo secret >many/0/0/deploy.key && sync`, own.project, u.self, strconv.Itoa(files))
		if err != nil {
			return err
		}
		if err := own.do(withDenies("sh", "-c", "cat many/0/0/0.txt && ! grep secret many/0/0/deploy.key")...); err != nil {
			return fmt.Errorf("the denies are not in force: %w", err)
		}
		contenders = append(contenders, contender{"escrow, " + text.Count(files, "file"), own.timed(withDenies("true")...)})
	}
	return compare(fmt.Sprintf("Start true with %d deny globs", len(denyGlobs)), 100, append(contenders, bubblewrap)...)
}

func withDenies(argv ...string) []string {
	run := []string{"escrow", "run"}
	for _, glob := range denyGlobs {
		run = append(run, "-d", glob)
	}
	return slices.Concat(run, []string{"--"}, argv)
}
