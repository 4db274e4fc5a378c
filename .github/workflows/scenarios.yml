name: scenarios

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      runs: ${{ steps.runs.outputs.runs }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make build
      - name: List the scenarios to run on each version
        id: runs
        # Naming the shell turns on pipefail.
        shell: bash
        env:
          OTHER_TAGS: ${{ github.event_name != 'pull_request' && 'v1.30.14-k3s1 v1.31.12-k3s1 v1.33.4-k3s1' || '' }}
        run: |
          runs=$(bin/k3repro list -o json | jq --compact-output --arg tags "$OTHER_TAGS" --from-file .github/runs.jq)
          echo "runs=$runs" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: k3repro
          path: bin/k3repro
          if-no-files-found: error
          retention-days: 7

  shard:
    name: ${{ matrix.run.version }}, shard ${{ matrix.shard }}
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        run: ${{ fromJSON(needs.plan.outputs.runs) }}
        shard: [1, 2, 3, 4, 5, 6]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: k3repro
          path: bin
      - run: chmod +x bin/k3repro
      - uses: ./
        with:
          binary: bin/k3repro
          scenarios: ${{ matrix.run.scenarios }}
          image: ${{ matrix.run.image }}
          shard: ${{ matrix.shard }}/6
          summary: "false"
          artifact: shard-${{ matrix.run.version }}-${{ matrix.shard }}

  report:
    name: ${{ matrix.run.version }}, report
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    needs: [plan, shard]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        run: ${{ fromJSON(needs.plan.outputs.runs) }}
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: k3repro
          path: bin
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-${{ matrix.run.version }}-*
          path: shards
      - run: chmod +x bin/k3repro && bin/k3repro report shards/* --out report
      - if: ${{ !cancelled() }}
        run: cat report/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: report-${{ matrix.run.version }}
          path: report

  example:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: .github/prepare-kernel.sh
      - run: go test -v -count=1 -timeout=20m . -image=k3s
        working-directory: examples/custom-detector

  # One check to require. A job that is skipped counts as passed, so this one always runs.
  all-passed:
    if: always()
    needs: [plan, shard, report, example]
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - run: jq --exit-status 'all(.result == "success")' <<< "$NEEDS"
        env:
          NEEDS: ${{ toJSON(needs) }}
