apiVersion: k3repro/v1
kind: Scenario
name: production
summary: Stands for a cluster of three servers that has grown to 270 nodes on k3s's default ranges.
cluster:
  servers: 3
  serverConfig:
    kube-controller-manager-arg: [kube-api-qps=500, kube-api-burst=1000]
setup:
  # server-0 logs every request of the read-only account, refused ones too.
  - exec:
      node: server-0
      script: |
        echo '{"apiVersion":"audit.k8s.io/v1","kind":"Policy","omitStages":["ResponseStarted","ResponseComplete"],
          "rules":[{"level":"Metadata","users":["system:serviceaccount:kube-system:k3repro-reader"]}]}' >/etc/audit.json
  - configure: {node: server-0, set: {kube-apiserver-arg: [audit-policy-file=/etc/audit.json, audit-log-path=/var/log/audit.log]}}
  - restartK3s: server-0
break:
  - registerNodes: {prefix: dead, count: 20, deadFor: 48h}
  - registerNodes: {prefix: worker, count: 233, live: true}
  - registerNodes: {prefix: waiting, count: 13, live: true}
  - addAgent: {name: late}
expect:
  symptoms:
    - event: {node: late, reason: CIDRNotAvailable}
  cause: cidr-exhaustion
  effects: [podcidr-unassigned, missing-subnet-env]
  mentions: [14 of 270]
