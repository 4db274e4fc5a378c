#!/bin/sh
# Sets up what this machine lacks to run clusters. With Docker and a registry, that is nothing.
set -eu
cd "$(dirname "$0")/.."

# The report is shown as it comes, since a first pull takes minutes.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
{ bin/k3repro doctor --no-boot --image "${IMAGE:-k3s}" || echo "This machine is not ready yet."; } | tee "$log"
report=$(cat "$log")

case $report in
*"not ready yet"*) ;;
*) [ "${IMAGE:-}" = offline ] || exit 0 ;;
esac

case $report in
*"FAIL  engine"*"private one needs"*)
  command -v apt-get >/dev/null || exit 3
  echo "No Docker engine answers. Installing Debian's docker.io and iproute2, to start a private one."
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends docker.io iproute2 >/dev/null
  ;;
*"FAIL  engine"* | *"FAIL  memory"* | *"FAIL  inotify"*) exit 3 ;;
esac

case ${IMAGE:-} in
"")
  if ! command -v dpkg-deb >/dev/null || ! command -v micromamba >/dev/null; then
    echo "rancher/k3s cannot be had, for the reason above. Mend that and try again: the offline images," \
      "which can stand in for it, are built only on Debian with micromamba." >&2
    exit 3
  fi
  echo "rancher/k3s cannot be had here, so the offline images will be used. Their first build takes minutes."
  ;;
offline | k3repro/offline-node:*) ;;
*) exit 0 ;; # An image that was named is never replaced; the run says why it cannot be had.
esac
if ! command -v mmdebstrap >/dev/null && [ "$(id -u)" = 0 ]; then
  echo "Installing Debian's mmdebstrap, which makes host nodes where there is no registry."
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends mmdebstrap >/dev/null
fi
make --no-print-directory images
