// Package tui is the full-screen review. It draws with ANSI sequences of its
// own, because a terminal library's tables would slow every start of escrow.
//
// All text from a Source is untrusted, and is escaped where it is drawn.
package tui

import "io"

// A Source is a session under review. Its methods, and the functions in what
// they return, are called one at a time.
type Source interface {
	// Load reads what is pending now, at "strict", "medium" or "loose".
	Load(level string) (*Pending, error)
}

// Pending is a session's changes at one moment. Whatever the sandbox does
// later is no part of it, or of what Propose returns.
type Pending struct {
	Title   string
	Notice  string // such as the host having switched branch
	Steps   []Step
	Propose func(Request) (*Proposal, error)
}

// Step is one command's changes.
type Step struct {
	Number  int
	Command string
	Items   []Item
}

// Item is one line of a list: a change, or a fold that holds several.
type Item struct {
	Kind    string // "added", "modified" and so on; "" for a fold
	Label   string
	Note    string
	Warning string   // why it is risky, or in conflict
	Outside bool     // of the project
	Paths   []string // select it in a Request
	Patch   func(io.Writer) error
	Inside  []Item
}

// Request is a commit or a discard, with the choices that the commands' flags offer.
type Request struct {
	Discard    bool
	UpTo       int      // 0 for every step
	Paths      []string // none for every path
	Outside    bool     // commit what is outside the project too
	Risky      string   // "", "allow" or "skip"
	OnConflict string   // "", "markers", "staged" or "host"
	OnDrift    string   // "", "branch" or "allow"
}

// Proposal is exactly what a Request would do.
type Proposal struct {
	Items []Item
	Count int // of the changes in Items
	// These count what the Request's choices decide, or would.
	Outside, Risky, Conflicts int
	Drift                     string
	// Blocked says which decision is missing. Apply must not be called then.
	Blocked string
	// Apply does it, and returns a sentence that says what was done.
	Apply func(progress func(done, total int)) (string, error)
}
