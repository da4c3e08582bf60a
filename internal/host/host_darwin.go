package host

import (
	"errors"
	"io"
)

func landlockABI() (int, error) { return 0, errors.ErrUnsupported }

func listenerBusy() bool { return false }

// WhyNoNamespaces says that only Linux has them.
func WhyNoNamespaces(string) error { return errors.ErrUnsupported }

// Examine tries each thing that a run needs.
func Examine(string) Examination { return examineMac() }

// Trial has nothing to try on this system.
func Trial([]string, io.Writer) error { return errors.ErrUnsupported }

// ExplainLaunchFailure returns err as it is.
func ExplainLaunchFailure(err error) error { return err }
