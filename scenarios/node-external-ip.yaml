# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: node-external-ip
summary: A server's node-external-ip becomes the API's address, and pods cannot reach it.
description: |
  The server is given a public address that is behind NAT, and advertises it. The
  router is modelled: every node has a route that refuses that address, like a NAT
  router that cannot send packets back into its own network.
cluster:
  agents: 1
break:
  - exec: {node: all, atBoot: nat, script: ip route add unreachable 203.0.113.7/32}
  - configure: {node: servers, set: {node-external-ip: 203.0.113.7}}
  - restartK3s: servers
expect:
  symptoms:
    - sweepFails: pod-to-api
  cause: api-address-wrong
  effects: [server-unreachable]
  mentions: [server-0, 203.0.113.7]
fixes:
  - name: remove-external-ip
    summary: Remove node-external-ip, so that the server advertises its own address.
    steps:
      - configure: {node: servers, unset: [node-external-ip]}
      - restartK3s: servers
  - name: forget-restart
    summary: Remove node-external-ip, and do not restart k3s, which reads its settings only at its start.
    verdict: ineffective
    steps:
      - configure: {node: servers, unset: [node-external-ip]}
