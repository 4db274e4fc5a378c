#!/bin/sh
# Fails if code or scripts that were written for the last release would break.
set -eu
cd "$(dirname "$0")/.."

apidiff=v0.0.0-20261121134650-e1094eeca1b5
tools=${K3REPRO_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/k3repro}/apidiff-$apidiff
released=./tools/internal/released

echo "Comparing with the last release"
[ -x "$tools/apidiff" ] || GOBIN=$tools go install "golang.org/x/exp/cmd/apidiff@$apidiff"
# apidiff exits with 0 whatever it finds. api.export is from `apidiff -m -w`, less the internal packages.
said=$("$tools/apidiff" -m -incompatible $released/testdata/api.export github.com/k3repro/k3repro 2>&1) || said="apidiff failed: $said"
if echo "$said" | grep -v -e '^Ignoring internal package' -e '^$'; then
  echo "These changes break programs that import k3repro." >&2
  exit 1
fi

go test -vet=off $released/testdata/custom-detector -run OneOpenNode
go test -vet=off $released -run IsLost
