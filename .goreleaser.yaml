version: 2
project_name: escrow

before:
  hooks:
    - go run ./packaging/manuals build

builds:
  - main: ./cmd/escrow
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/escrow/escrow/internal/cli.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs
      - examples
      - { src: build/man/*, dst: man }
      - { src: build/completions/*, dst: completions }

nfpms:
  - formats: [deb, rpm]
    description: Run a command confined, with its file changes held back until you commit them
    homepage: https://github.com/escrow/escrow
    maintainer: The escrow authors
    license: MIT
    section: devel
    contents:
      - { src: build/man/*, dst: /usr/share/man/man1/ }
      - { src: build/completions/escrow.bash, dst: /usr/share/bash-completion/completions/escrow }
      - { src: build/completions/escrow.fish, dst: /usr/share/fish/vendor_completions.d/escrow.fish }
      - { src: build/completions/_escrow, dst: /usr/share/zsh/vendor-completions/_escrow, packager: deb }
      - { src: build/completions/_escrow, dst: /usr/share/zsh/site-functions/_escrow, packager: rpm }
      - { src: LICENSE, dst: /usr/share/doc/escrow/copyright }
      - { src: packaging/apparmor/escrow, dst: /usr/share/escrow/apparmor/escrow, packager: deb }
      - { src: README.md, dst: /usr/share/doc/escrow/README.md }
      - { src: docs, dst: /usr/share/doc/escrow/docs, type: tree }
      - { src: examples, dst: /usr/share/doc/escrow/examples, type: tree }
    overrides:
      deb:
        scripts:
          postinstall: packaging/deb/apparmor.sh
          postremove: packaging/deb/apparmor.sh
    deb:
      triggers:
        # AppArmor 4 may arrive after escrow, as in an upgrade from Ubuntu 22.04.
        interest_noawait: [/etc/apparmor.d/abi/4.0]

checksum:
  name_template: checksums.txt

changelog:
  disable: true
