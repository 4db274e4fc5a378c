# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: etcd-quorum-lost
summary: Two of three servers are gone for good, and the API with them.
description: |
  etcd needs a majority of its members. The survivor holds election after
  election, while its pods run on.
cluster:
  servers: 3
break:
  - stopNode: [server-1, server-2]
expect:
  symptoms:
    - log: {node: server-0, contains: is starting a new election}
  cause: etcd-quorum-lost
fixes:
  - name: cluster-reset
    summary: Make the survivor a cluster of its own, and delete the lost servers' Nodes.
    steps:
      - clusterReset: server-0
      - kubectl: [delete, node, server-1, server-2]
  - name: restart-survivor
    summary: Restart k3s on the survivor, which is still one of three.
    verdict: ineffective
    steps:
      - restartK3s: server-0
