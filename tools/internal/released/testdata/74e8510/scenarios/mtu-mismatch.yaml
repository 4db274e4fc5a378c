# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: mtu-mismatch
summary: A node's uplink carries less than the overlay assumes.
description: |
  The agent's uplink drops to an MTU of 1400, as after a move onto a VPN. Small
  requests still pass, so every probe is green, and full-size packets are lost.
cluster:
  agents: 1
break:
  - exec: {node: agent-0, command: [ip, link, set, eth0, mtu, "1400"]}
expect:
  symptoms:
    - sweepFails: large-packets
  cause: mtu-mismatch
  mentions: [agent-0, "1400"]
fixes:
  - name: restore-mtu
    summary: Give the uplink its MTU back.
    steps:
      - exec: {node: agent-0, command: [ip, link, set, eth0, mtu, "1500"]}
  - name: restart-agent
    summary: Restart k3s on the agent. Its peers go on sending full-size packets.
    verdict: ineffective
    steps:
      - restartK3s: agent-0
