#!/bin/sh
# Shows escrow's main job on a sample project, under a scratch home. In a clone it builds escrow first.
set -eu
cd "$(dirname "$0")/.."

# Not under /tmp, which escrow treats as scratch.
parent=${XDG_CACHE_HOME:-$HOME/.cache}
mkdir -p "$parent"
scratch=$(mktemp -d "$parent/escrow-demo-XXXXXX")
trap 'chmod -R u+rwx "$scratch"; rm -rf "$scratch"' EXIT
[ ! -d cmd/escrow ] || CGO_ENABLED=0 go build -o "$scratch/bin/escrow" ./cmd/escrow

export HOME="$scratch/home" PATH="$scratch/bin:$PATH"
unset XDG_CACHE_HOME XDG_CONFIG_HOME XDG_STATE_HOME ESCROW_STATE_DIR GOCACHE GOFLAGS
mkdir -p "$HOME/Documents" "$HOME/app/src"
echo 'my only copy' >"$HOME/Documents/thesis.txt"
cd "$HOME/app"
printf 'module example\n\ngo 1.21\n' >go.mod
echo 'package example' >src/example.go
git init -q
git add .
git -c user.name=demo -c user.email=demo@example.com commit -qm start

show() {
	printf '\n$ %s\n' "$1"
	eval "$1" </dev/null
}
show "escrow run -- sh -c 'git mv src lib && go test ./... && rm -rf ~/Documents'"
show 'ls . ~/Documents'
show 'escrow status'
show 'escrow diff'
show 'escrow commit'
show 'git status --short; ls ~/Documents'
