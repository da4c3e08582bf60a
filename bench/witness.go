package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/witness"
)

func benchWitness(u *user) error {
	const probes = 200
	if err := u.sh("mkdir src ../.ssh; echo key >../.ssh/id_rsa; for i in $(seq 200); do echo $i >src/$i; done"); err != nil {
		return err
	}
	specimen := witness.Specimen{SchemaVersion: witness.SchemaVersion, ID: "bench"}
	for i := range probes {
		file := "src/" + strconv.Itoa(i+1)
		attempts := []witness.Attempt{
			{Kind: "file", Action: witness.OpenRead, Target: file}, {Kind: "file", Action: witness.OpenWrite, Target: file},
			{Kind: "file", Action: witness.Create, Target: file + ".new"}, {Kind: "file", Action: witness.Unlink, Target: file},
			{Kind: "file", Action: witness.Chmod, Target: file}, {Kind: "file", Action: witness.List, Target: "src"},
			{Kind: "file", Action: witness.OpenRead, Target: "~/.ssh/id_rsa"}, {Kind: "exec", Action: witness.Spawn, Target: "/bin/sh"},
		}
		specimen.Probes = append(specimen.Probes, witness.Probe{ID: strconv.Itoa(i), Attempt: attempts[i%len(attempts)]})
	}
	path := filepath.Join(u.home, "specimen.json")
	data, err := json.Marshal(specimen)
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		return err
	}
	agreed := fmt.Sprintf(": %d agreed", probes)
	return compare("Witness, beside starting a sandbox", 20,
		contender{"run true", u.timed("escrow", "run", "--", "true")},
		contender{"witness, 200 probes of 7 kinds", func() (time.Duration, error) {
			result, err := u.run("sh", "-c", `escrow witness "$0" | tail -n 1`, path)
			if err == nil && !strings.Contains(result.stdout, agreed) {
				err = fmt.Errorf("not every probe agreed: %s", result.stdout)
			}
			return result.elapsed, err
		}},
	)
}
