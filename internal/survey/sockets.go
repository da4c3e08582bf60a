package survey

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
)

// addListeningSockets finds the sockets that processes in this network
// namespace have bound to a path.
func (s *surveyor) addListeningSockets() {
	table, _ := os.ReadFile("/proc/net/unix") // The report already says that some may be missed.
	seen := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		_, name, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if !named || seen[name] {
			continue
		}
		seen[name] = true
		if path, err := filepath.EvalSymlinks("/" + name); err == nil {
			if kind, err := kindAt(path); err == nil && kind == unix.DT_SOCK {
				s.points = append(s.points, plan.Point{Path: path, Facts: plan.IsSocket | plan.Listening})
			}
		}
	}
}
