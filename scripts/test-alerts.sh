#!/bin/sh
# Tests the alert rules with promtool. If there is none, Debian's or Ubuntu's is unpacked into the user's cache:
# installing the package would need root, and would start a Prometheus server.
set -eu
cd "$(dirname "$0")/.."

tools=${K3REPRO_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/k3repro}/promtool
PATH=$PATH:$tools

if ! command -v promtool >/dev/null; then
  if ! command -v apt-get >/dev/null; then
    echo "The alert rules need promtool. Install your system's prometheus package." >&2
    exit 1
  fi
  echo "Installing promtool into $tools"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir -p "$tools" "$scratch/lists/partial"
  (
    cd "$scratch"
    apt="apt-get -qq -o Dir::State::Lists=$scratch/lists -o Dir::Cache=$scratch -o APT::Sandbox::User=$(id -un)"
    $apt update
    # Later releases give it a package of its own.
    $apt download promtool 2>/dev/null || $apt download prometheus
    dpkg-deb --extract ./*.deb .
    mv usr/bin/promtool "$tools/"
  )
fi
promtool check rules deploy/alerts.yaml
promtool test rules deploy/alerts_test.yaml
