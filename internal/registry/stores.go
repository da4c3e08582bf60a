package registry

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// PackageStore is a directory in which a package manager keeps downloaded packages, which never change.
type PackageStore struct {
	Dir string
	// LockFile is the name of the file by which a project says that it needs such packages.
	LockFile string
}

// PackageStores lists the stores that a policy treats as scratch.
func PackageStores(rules *policy.Policy) (stores []PackageStore) {
	for _, known := range []struct{ lockFile, rule, below string }{
		{"go.sum", "scratch:~/go/pkg", "/mod"},
		{"go.sum", "scratch:$GOPATH/pkg", "/mod"},
		{"go.sum", "scratch:$GOMODCACHE", ""},
		{"Cargo.lock", "scratch:~/.cargo/registry", ""},
	} {
		if i := slices.IndexFunc(rules.Rules, func(rule policy.Rule) bool { return rule.Text == known.rule }); i >= 0 {
			stores = append(stores, PackageStore{rules.Rules[i].Prefix() + known.below, known.lockFile})
		}
	}
	return stores
}

// IsPackageDir reports whether a directory in a store is one version of one package, as text@v0.3.0 and serde-1.0.2 are.
func IsPackageDir(name string) bool {
	for i := range len(name) - 3 {
		startsNumber := name[i] == '-' && '0' <= name[i+1] && name[i+1] <= '9'
		if name[i:i+2] == "@v" || startsNumber && strings.Count(name[i:], ".") >= 2 {
			return true
		}
	}
	return false
}

// IsWrittenInPlace reports whether a package manager changes a file of this name in its store.
func IsWrittenInPlace(name string) bool {
	return strings.HasSuffix(name, "lock") || name == "list" || name == "latest"
}
