name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  seatbelt:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-14, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: The real walls
        run: .ci/macos
      - name: The packages that a Mac has its own code for
        if: ${{ !cancelled() }}
        run: go test ./internal/sbpl ./internal/sandbox/seatbelt/... ./internal/tree ./internal/terminal ./internal/witness
