#!/usr/bin/env bash
# Installs this machine's archive in dist/ as its krew manifest says, and runs it through kubectl.
set -euo pipefail
cd "$(dirname "$0")/.."

entry=$(grep -A4 -F "{os: $(go env GOHOSTOS), arch: $(go env GOHOSTARCH)}" dist/k3repro.yaml)
field() { sed -n "s/^ *$1: //p" <<<"$entry" | tr -d '"'; }
archive=dist/$(basename "$(field uri)")
shasum -a 256 --check <<<"$(field sha256)  $archive"

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
mkdir "$home/bin" "$home/unpacked"
tar -xzf "$archive" -C "$home/unpacked"
from=$(field files | sed 's|.*from: \(.*\)/\*,.*|\1|')
ln -s "$home/unpacked/$from/$(field bin)" "$home/bin/kubectl-k3repro"
export PATH=$home/bin:$PATH

# expect TEXT ARGUMENT...
expect() {
  output=$(kubectl k3repro "${@:2}" 2>&1) || true
  [[ $output = *"$1"* ]] || { echo "kubectl k3repro ${*:2} did not print '$1':"$'\n'"$output" >&2; exit 1; }
  echo "kubectl k3repro ${*:2}: OK"
}
expect "k3repro ${VERSION:-}" --version
expect "kubectl k3repro run" run --help
expect "healthy.yaml: ok" lint "$home/unpacked/$from/scenarios/healthy.yaml"
expect "ERROR cidr-exhaustion" diagnose tools/internal/released/testdata/7883968/evidence/cidr-exhaustion.broken.json.gz
