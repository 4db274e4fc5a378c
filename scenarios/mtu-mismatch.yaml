# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: mtu-mismatch
summary: A node's uplink carries less than the overlay assumes.
description: |
  The agent's uplink drops to an MTU of 1400, as after a move onto a VPN, and
  gets that at every boot. Small requests still pass, so every probe is green,
  and full-size packets are lost.
cluster:
  agents: 1
break:
  - exec: {node: agent-0, atBoot: 00-uplink, script: ip link set eth0 mtu 1400}
expect:
  symptoms:
    - sweepFails: large-packets
  cause: mtu-mismatch
  mentions: [agent-0, "1400"]
fixes:
  - name: restore-mtu
    summary: Give the uplink its MTU back, also at boot.
    steps:
      - exec:
          node: agent-0
          script: |
            ip link set eth0 mtu 1500
            rm /etc/boot.d/00-uplink
  - name: restart-agent
    summary: Restart k3s on the agent. Its peers go on sending full-size packets.
    verdict: ineffective
    steps:
      - restartK3s: agent-0
