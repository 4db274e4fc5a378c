#!/bin/sh
# Fails if something that the last release's user docs show would break.
set -eu
cd "$(dirname "$0")/.."

released=./tools/internal/released

echo "Comparing with the last release"
# go test ./... leaves out testdata, where the release's example is.
go test -vet=off $released/testdata/74e8510/custom-detector -run OneOpenNode
go test -vet=off $released
