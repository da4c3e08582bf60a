version: "2"

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - forbidigo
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
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(signal\.(Notify|NotifyContext|Ignore|Reset)|debug\.Set(GCPercent|MemoryLimit)|(os|syscall|unix)\.(Setenv|Unsetenv|Clearenv|Chdir|Fchdir|Umask))$
          msg: process-wide state is for a process's entry point to change
        - pattern: ^(os\.(Stdin|Stdout|Stderr|Environ|Getenv|LookupEnv|Getwd)|fmt\.Print(f|ln)?|filepath\.Abs)$
          msg: take the environment and streams from the caller
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gochecknoinits, forbidigo]
      # Programs, their entry points, and test helpers.
      - path: ^(cmd|bench|e2e|examples|packaging|internal/(cli|testenv))/
        linters: [forbidigo]
      # These run only in a process that is theirs: the keeper, a command about to be executed, and doctor's trial.
      # The keeper's client changes directory only in `escrow step`.
      - path: ^internal/(sandbox/|session/keeper/(keeper|client)\.go|host/trial_linux\.go)
        linters: [forbidigo]
      # It owns the terminal and the job-control signals, and is the monitor's entry point.
      - path: ^internal/terminal/
        linters: [forbidigo]
      # The rule about the environment and streams holds for app and the layers that it speaks through.
      - path-except: ^internal/(app/|tui/|dashboard/|control/|gateway/|commit/|session/[^/]*\.go)
        text: take the environment
        linters: [forbidigo]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/escrow/escrow]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
