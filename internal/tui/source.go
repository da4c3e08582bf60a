// Package tui is the full-screen review. It draws with ANSI sequences of its
// own, because a terminal library's tables would slow every start of escrow.
//
// All text from a Source is untrusted, and is escaped where it is drawn.
package tui

import (
	"github.com/escrow/escrow/internal/app"
	"github.com/escrow/escrow/internal/review"
)

// A Source is a session under review, such as an *app.Review. Its methods, and the
// functions in what they return, are called one at a time.
type Source interface {
	Load(review.Level) (*app.Pending, error)
}
