//go:build !darwin

package check

import "errors"

var errNoSeatbelt = errors.New("only macOS has Seatbelt")

func check(int, string, Filter, string) (bool, error) { return false, errNoSeatbelt }

func apply(string) error { return errNoSeatbelt }
