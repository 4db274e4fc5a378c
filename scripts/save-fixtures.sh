#!/bin/sh
# Copies the evidence of each scenario of a passed run into the detectors' fixtures. Each fixture is an archive of one
# evidence file and the logs behind it, so that the tests search those logs for signs that are added later.
set -eu
run=${1:?usage: save-fixtures.sh FOLDER}
fixtures=$(dirname "$0")/../detectors/testdata/runs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# save STAGE NAME
save() {
  evidence=$1.evidence.json
  [ -f "$trial/$evidence" ] || return 0
  rm -rf "$scratch/logs"
  mkdir -p "$fixtures/$scenario" "$scratch/logs"
  jq -c . "$trial/$evidence" >"$scratch/$evidence"
  # Only the lines that had been logged by then.
  jq -r '.inputs[] | "\(.lines // 0) \(.name)"' "$trial/$evidence" | while read -r lines log; do
    [ ! -f "$trial/logs/$log" ] || head -n "$lines" "$trial/logs/$log" >"$scratch/logs/$log"
  done
  tar -cf - -C "$scratch" "$evidence" logs | gzip -9n >"$fixtures/$scenario/$2.tar.gz"
}

for folder in "$run"/*/; do
  scenario=$(basename "$folder")
  rm -rf "${fixtures:?}/$scenario"
  # A scenario with no fix keeps its evidence in its own folder.
  for trial in "$folder"*/ "$folder"; do
    [ -f "$trial/broken.evidence.json" ] || continue
    save healthy healthy
    save broken broken
    save after "after-$(basename "$trial")"
  done
done
