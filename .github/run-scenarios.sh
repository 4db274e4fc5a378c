#!/usr/bin/env bash
# The main step of action.yml. Its inputs arrive in the environment, so no shell reads them.
set -euo pipefail

refuse() {
  echo "::error::$1"
  exit 2
}

# add_lines PREFIX TEXT adds an argument for each line that is not blank.
add_lines() {
  local line
  while read -r line; do
    [ -z "$line" ] || arguments+=("$1$line")
  done <<<"$2"
}

# With no image named, a failed pull would fall back to the offline image.
[ -n "$IMAGE" ] || refuse "the input image is empty: give k3s or an image"
[[ $SCENARIOS = *[![:space:]]* ]] || refuse "the input scenarios is empty"

reports=$(mktemp -d "$RUNNER_TEMP/k3repro-reports.XXXXXX")
echo "reports=$reports" >>"$GITHUB_OUTPUT"

arguments=(run "--image=$IMAGE" "--out=$reports" "--durable=$DURABLE" "--repeat=$REPEAT")
add_lines --shard= "$SHARD"
add_lines --fix= "$FIXES"
add_lines --on= "${NODES:-}"
add_lines --rollback= "${ROLLBACK:-}"
add_lines --extra-vars= "${EXTRA_VARS:-}"
add_lines --node-kind= "${NODE_KIND:-}"
add_lines --workload= "$WORKLOADS"
arguments+=(--)
add_lines "" "$SCENARIOS"

# exec lets a cancellation reach k3repro, which cleans up and writes a partial report.
exec "${BINARY:-$RUNNER_TEMP/k3repro}" "${arguments[@]}"
