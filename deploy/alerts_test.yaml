# scripts/test-alerts.sh runs this with `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  # A range with room for half an hour, nearly full for the next, then full, and then a node joins.
  - interval: 1m
    input_series:
      - {series: 'k3repro_pod_subnets_used{range="10.42.0.0/16"}', values: 230+0x29 231+0x29 256+0x29}
      - {series: 'k3repro_pod_subnets_free{range="10.42.0.0/16"}', values: 26+0x29 25+0x29 0+0x29}
      - {series: k3repro_nodes_without_podcidr, values: 0+0x69 1+0x19}
    alert_rule_test:
      - {eval_time: 29m, alertname: PodRangeNearlyFull}
      - eval_time: 50m
        alertname: PodRangeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, range: 10.42.0.0/16}
            exp_annotations: {summary: "Node subnets left in 10.42.0.0/16: 25. Run k3repro diagnose."}
      - {eval_time: 50m, alertname: PodRangeFull}
      - {eval_time: 65m, alertname: PodRangeNearlyFull}
      - eval_time: 65m
        alertname: PodRangeFull
        exp_alerts:
          - exp_labels: {severity: critical, range: 10.42.0.0/16}
            exp_annotations: {summary: "10.42.0.0/16 is full: the next node to join can run no pods. Run k3repro diagnose."}
      - {eval_time: 65m, alertname: NodeWithoutPodCIDR}
      - eval_time: 71m
        alertname: NodeWithoutPodCIDR
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Nodes that have no podCIDR, and so can run no pods: 1. Run k3repro diagnose."}

  # A tenth of a small range is less than one subnet.
  - interval: 1m
    input_series:
      - {series: 'k3repro_pod_subnets_used{range="10.42.0.0/22"}', values: 3+0x20}
      - {series: 'k3repro_pod_subnets_free{range="10.42.0.0/22"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: PodRangeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, range: 10.42.0.0/22}
            exp_annotations: {summary: "Node subnets left in 10.42.0.0/22: 1. Run k3repro diagnose."}
      - eval_time: 20m
        alertname: K3reproNotRunning
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: k3repro has not read the cluster lately.}

  # One run at the start, whose file is then scraped for an hour. It found a cause with a symptom.
  - interval: 1m
    input_series:
      - {series: k3repro_last_run_timestamp_seconds, values: 0+0x60}
      - {series: 'k3repro_detector_checked{detector="cidr-headroom"}', values: 0+0x60}
      - {series: 'k3repro_findings{detector="cidr-mismatch",role="cause",severity="error"}', values: 1+0x60}
      - {series: 'k3repro_findings{detector="missing-subnet-env",role="symptom",severity="error"}', values: 1+0x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: K3reproNotRunning}
      - eval_time: 50m
        alertname: K3reproNotRunning
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: k3repro has not read the cluster lately.}
      - eval_time: 20m
        alertname: K3reproFoundAnError
        exp_alerts:
          - exp_labels: {severity: warning, detector: cidr-mismatch, role: cause}
            exp_annotations: {summary: k3repro finds cidr-mismatch. Run k3repro diagnose.}
      - eval_time: 20m
        alertname: K3reproCannotSeeThePodRange
        exp_alerts:
          - exp_labels: {severity: warning, detector: cidr-headroom}
            exp_annotations:
              summary: k3repro cannot count the free subnets. Give it --cluster-cidr, and the role in deploy/rbac.yaml.

  # One run of check, whose file stays. Node a fails a check, and node b could not be tried.
  - interval: 1m
    input_series:
      - {series: k3repro_last_check_timestamp_seconds, values: 0+0x90}
      - {series: 'k3repro_check_failed{check="dns",node="a"}', values: 1+0x90}
      - {series: 'k3repro_check_untried{check="udp",node="a"}', values: 1+0x90}
      - {series: 'k3repro_check_failed{check="dns",node="b"}', values: 0+0x90}
      - {series: 'k3repro_check_untried{check="dns",node="b"}', values: 1+0x90}
    alert_rule_test:
      - {eval_time: 15m, alertname: K3reproCheckFails}
      - eval_time: 25m
        alertname: K3reproCheckFails
        exp_alerts:
          - exp_labels: {severity: critical, check: dns, node: a}
            exp_annotations: {summary: The check dns fails from a. Run k3repro check --hosts.}
      - {eval_time: 50m, alertname: K3reproCheckNotRunning}
      - {eval_time: 70m, alertname: K3reproCheckFailsNowAndThen}
      - eval_time: 70m
        alertname: K3reproCheckCannotLook
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: Some checks cannot be tried from b. Run k3repro check to see why.}
      - eval_time: 70m
        alertname: K3reproCheckNotRunning
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: k3repro check has not run for an hour.}

  # Node a fails every other run, node b always needs a second try, and node c needed one once.
  - interval: 5m
    input_series:
      - {series: 'k3repro_check_failed{check="dns",node="a"}', values: 0 0 0 1 1 1 0 0 0 1 1 1 0 0 0 1 1 1 0 0 0 1 1 1 0 0 0 1 1 1}
      - {series: 'k3repro_check_retried{check="dns",node="b"}', values: 2+0x29}
      - {series: 'k3repro_check_retried{check="dns",node="c"}', values: 1 1 1 0+0x26}
    alert_rule_test:
      - {eval_time: 145m, alertname: K3reproCheckFails}
      - eval_time: 145m
        alertname: K3reproCheckFailsNowAndThen
        exp_alerts:
          - exp_labels: {severity: warning, check: dns, node: a}
            exp_annotations: {summary: The check dns often fails from a. Run k3repro check --hosts --for 10m.}
          - exp_labels: {severity: warning, check: dns, node: b}
            exp_annotations: {summary: The check dns often fails from b. Run k3repro check --hosts --for 10m.}
