package host

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/hint"
)

// noMaskLayerVariable names the environment variable that makes escrow do without the mask layer.
const noMaskLayerVariable = "ESCROW_NO_MASK_LAYER"

// WhyNoMaskLayer returns what keeps the namespaces isolation from hiding files by a FUSE layer, with its fix, or nil.
func WhyNoMaskLayer() error {
	if os.Getenv(noMaskLayerVariable) != "" {
		return hint.Wrap(errors.New(noMaskLayerVariable+" is set"), "unset it")
	}
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return hint.Wrap(fmt.Errorf("/dev/fuse cannot be used: %w", err), "install your system's fuse3 package, or give a container --device /dev/fuse")
	}
	// A directory that is copied up from the layer would ask for the layer's label, which a policy may refuse.
	if enforcing, _ := os.ReadFile("/sys/fs/selinux/enforce"); string(enforcing) == "1" {
		return errors.New("SELinux is enforcing, and the layer has not been tried under it")
	}
	return nil
}
