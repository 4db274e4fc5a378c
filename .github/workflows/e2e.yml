name: e2e

on:
  pull_request:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    env:
      # An image that is named is never replaced, so a failed pull fails the job.
      IMAGE: k3s
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: .github/prepare-kernel.sh
      - run: make lab
      - name: Run the end-to-end tests on k3s
        env:
          SHORT: ${{ github.event_name == 'pull_request' }}
        run: go test -short="$SHORT" -vet=off -count=1 -timeout 5h -parallel 64 -v ./e2e
