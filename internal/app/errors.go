package app

// An InvalidError is a request that makes no sense as it was given.
type InvalidError struct{ error }

func (e InvalidError) Unwrap() error { return e.error }

func invalid(err error) error { return InvalidError{err} }

// A DecisionError is a request that cannot go ahead without the user's approval.
type DecisionError struct{ error }

func (e DecisionError) Unwrap() error { return e.error }

func needsDecision(err error) error { return DecisionError{err} }
