version: "2"

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - mirror
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disable-checks-on-constants, disable-checks-on-methods, disable-stuttering-check]
        - name: file-length-limit
          arguments: [{ max: 500 }]
        - name: indent-error-flow
          arguments: [preserve-scope]
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
        - name: unused-parameter
        - name: var-naming
    # Imports point down: a layer may be imported only by itself and the layers before it.
    depguard:
      rules:
        only-from-cli-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/cli
        only-from-dashboard-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/dashboard
            - pkg: github.com/escrow/escrow/internal/tui
            - pkg: github.com/escrow/escrow/internal/control
        only-from-witness-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/witness
            - pkg: github.com/escrow/escrow/internal/learn
            - pkg: github.com/escrow/escrow/internal/gateway
        only-from-session-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/session
        only-from-commit-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/commit
        only-from-history-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**", "!**/internal/review/**", "!**/internal/history/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/history
        only-from-stage-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**", "!**/internal/review/**", "!**/internal/history/**", "!**/internal/stage/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/stage
        only-from-sandbox-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**", "!**/internal/review/**", "!**/internal/history/**", "!**/internal/stage/**", "!**/internal/sandbox/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/sandbox
        only-from-egress-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**", "!**/internal/review/**", "!**/internal/history/**", "!**/internal/stage/**", "!**/internal/sandbox/**", "!**/internal/egress/**", "!**/internal/audit/**", "!**/internal/agent/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/egress
            - pkg: github.com/escrow/escrow/internal/audit
            - pkg: github.com/escrow/escrow/internal/agent
        only-from-plan-up:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**", "!**/internal/dashboard/**", "!**/internal/tui/**", "!**/internal/control/**", "!**/internal/witness/**", "!**/internal/learn/**", "!**/internal/gateway/**", "!**/internal/session/**", "!**/internal/commit/**", "!**/internal/review/**", "!**/internal/history/**", "!**/internal/stage/**", "!**/internal/sandbox/**", "!**/internal/egress/**", "!**/internal/audit/**", "!**/internal/agent/**", "!**/internal/plan/**", "!**/internal/host/**", "!**/internal/survey/**", "!**/internal/sbpl/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/sbpl
            - pkg: github.com/escrow/escrow/internal/plan
            - pkg: github.com/escrow/escrow/internal/host
            - pkg: github.com/escrow/escrow/internal/survey
        test-helpers:
          files: ["**/internal/**", "**/cmd/**", "!$test", "!**/internal/testenv/**"]
          deny:
            - pkg: github.com/escrow/escrow/internal/testenv
              desc: it would link the testing package into escrow
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gochecknoinits]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/escrow/escrow]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
