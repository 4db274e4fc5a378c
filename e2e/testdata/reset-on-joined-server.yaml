apiVersion: k3repro/v1
kind: Scenario
name: reset-on-joined-server
summary: The server that is left had joined the first one, so its configuration names a server.
cluster:
  servers: 3
break:
  - stopNode: [server-0, server-2]
expect:
  symptoms:
    - log: {node: server-1, contains: is starting a new election}
  cause: etcd-quorum-lost
fixes:
  - name: cluster-reset
    steps:
      - clusterReset: server-1
      - kubectl: [delete, node, server-0, server-2]
