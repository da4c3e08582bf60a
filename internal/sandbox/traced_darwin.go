package sandbox

import (
	"fmt"
	"os"
)

// EnterTraced returns a failure's exit status, because nothing is traced on this system.
func EnterTraced([]string) int {
	fmt.Fprintf(os.Stderr, "escrow: %s is started on Linux only\n", TracedName)
	return 125
}
