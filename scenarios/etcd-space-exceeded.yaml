# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: etcd-space-exceeded
summary: Live objects fill etcd's quota, and every write fails.
description: |
  The quota is 8 MiB here instead of 2 GiB. Large ConfigMaps fill it, as Helm's
  releases or Fleet's bundles do, so there is nothing to compact.
cluster:
  serverConfig:
    cluster-init: "true"
    etcd-arg: [quota-backend-bytes=8388608]
break:
  - exec:
      node: server-0
      script: |
        head -c 700000 /dev/urandom >/tmp/bundle
        for n in $(seq 40); do
          kubectl create configmap "bundle-$n" --from-file=/tmp/bundle || exit 0
        done
expect:
  symptoms:
    - log: {node: server-0, contains: database space exceeded}
  cause: etcd-space-exceeded
fixes:
  - name: raise-quota
    summary: Raise the quota and restart k3s, which disarms the alarm.
    steps:
      - configure: {node: servers, set: {etcd-arg: [quota-backend-bytes=67108864]}}
      - restartK3s: servers
  - name: restart-k3s
    summary: Restart k3s, which defragments and disarms the alarm, and frees nothing.
    verdict: ineffective
    steps:
      - restartK3s: servers
