name: k3repro
description: Run k3repro scenarios and fixes on real k3s clusters, and publish the reports.

inputs:
  scenarios:
    description: Names of built-in scenarios or paths of scenario files, one on each line.
    required: true
  fixes:
    description: Names of fixes, or paths of shell scripts, Ansible playbooks or fix files, one on each line. The default is each scenario's own fixes.
    default: ""
  nodes:
    description: Where a script runs, such as agents or server-0,agent-1. The default is all nodes, servers first.
    default: ""
  rollback:
    description: The path of a script or playbook that undoes each script or playbook in fixes.
    default: ""
  extra-vars:
    description: A playbook's variables as KEY=VALUE, one on each line.
    default: ""
  node-kind:
    description: The kind of node, plain or host. The default is each scenario's own, or host for a script or a playbook.
    default: ""
  workloads:
    description: Paths of manifests to run as bystanders, one on each line.
    default: ""
  image:
    description: The node image, or k3s for the pinned rancher/k3s. It is never replaced by another.
    default: k3s
  durable:
    description: Whether a fix must also outlast restarts, true or false.
    default: "true"
  repeat:
    description: How many times to try each fix.
    default: "1"
  shard:
    description: The share of the trials to run, such as 2/4. `k3repro report` merges the shares. The default is all.
    default: ""
  summary:
    description: Whether to add the report to the job's summary, true or false.
    default: "true"
  artifact:
    description: The name of the uploaded reports, which must be unique in the workflow run. Empty uploads nothing.
    default: k3repro-report
  binary:
    description: The path of a k3repro binary. The default builds this action's own version.
    default: ""

outputs:
  reports:
    description: The folder that holds report.html, report.md, report.json, junit.xml, runbooks, logs, evidence and masked copies of the inputs.
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - if: inputs.binary == ''
      uses: actions/setup-go@v6
      with:
        go-version-file: ${{ github.action_path }}/go.mod
        # Its cache is keyed on files in the workspace, and this action lies outside it.
        cache: false

    - name: Build k3repro
      if: inputs.binary == ''
      shell: bash
      run: GOWORK=off go build -C "$GITHUB_ACTION_PATH" -o "$RUNNER_TEMP/k3repro" ./cmd/k3repro

    - name: Prepare the kernel
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/.github/prepare-kernel.sh"

    - name: Run the scenarios
      id: run
      shell: bash
      env:
        BINARY: ${{ inputs.binary }}
        SCENARIOS: ${{ inputs.scenarios }}
        FIXES: ${{ inputs.fixes }}
        NODES: ${{ inputs.nodes }}
        ROLLBACK: ${{ inputs.rollback }}
        EXTRA_VARS: ${{ inputs.extra-vars }}
        NODE_KIND: ${{ inputs.node-kind }}
        WORKLOADS: ${{ inputs.workloads }}
        IMAGE: ${{ inputs.image }}
        DURABLE: ${{ inputs.durable }}
        REPEAT: ${{ inputs.repeat }}
        SHARD: ${{ inputs.shard }}
      run: exec "$GITHUB_ACTION_PATH/.github/run-scenarios.sh"

    - name: Write the step summary
      if: always() && steps.run.outputs.reports != '' && inputs.summary == 'true'
      shell: bash
      env:
        REPORTS: ${{ steps.run.outputs.reports }}
      run: |
        if [ -f "$REPORTS/report.md" ]; then
          cat "$REPORTS/report.md"
        else
          echo "# k3repro ended without a report: see the job's log"
        fi >> "$GITHUB_STEP_SUMMARY"

    - if: always() && steps.run.outputs.reports != '' && inputs.artifact != ''
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        # The copies of the inputs stay on the runner, since no masking knows every secret.
        path: |
          ${{ steps.run.outputs.reports }}
          !${{ steps.run.outputs.reports }}/inputs/**
          !${{ steps.run.outputs.reports }}/**/kubeconfig
