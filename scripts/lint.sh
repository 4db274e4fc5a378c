#!/bin/sh
# Lints the Go modules named (go vet is among the linters), and the GitHub workflows.
# The linters are installed into the user's cache.
set -eu
cd "$(dirname "$0")/.."

golangci_lint=2.12.2
actionlint=1.7.12
tools=${K3REPRO_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/k3repro}/linters-$golangci_lint-$actionlint

if [ ! -x "$tools/bin/golangci-lint" ] || [ ! -x "$tools/bin/actionlint" ]; then
  echo "Installing golangci-lint $golangci_lint and actionlint $actionlint into $tools"
  rm -rf "$tools"
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
      "golangci-lint=$golangci_lint" "actionlint=$actionlint"
  else
    GOBIN=$tools/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint"
    GOBIN=$tools/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$actionlint"
  fi
fi

# golangci-lint caches its findings with absolute paths, so a cache that two checkouts share reports the other's files.
export GOLANGCI_LINT_CACHE="${GOLANGCI_LINT_CACHE:-$PWD/bin/.lint-cache}"

for module; do
  echo "Linting $module"
  (
    cd "$module"
    # As the images are built: for Linux on any host, and sharing their compiled packages.
    if [ "$module" = offline ]; then
      GOFLAGS="$(go env GOFLAGS) -trimpath"
      export GOOS=linux CGO_ENABLED=0 GOFLAGS
    fi
    "$tools/bin/golangci-lint" run --allow-serial-runners ./...
  )
done
"$tools/bin/actionlint" .github/workflows/*.yml
scripts/test-alerts.sh
