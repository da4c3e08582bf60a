// Package opencode holds the plugin that sends opencode's commands into a session, for the test that runs it.
package opencode

import _ "embed"

// Plugin is the text of escrow.js.
//
//go:embed escrow.js
var Plugin string
