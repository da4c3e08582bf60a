//go:build !linux

package main

import "errors"

func peakOfOrphans(func() error) (int64, error) { return 0, errors.ErrUnsupported }
