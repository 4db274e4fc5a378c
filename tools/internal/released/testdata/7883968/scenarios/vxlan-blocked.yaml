# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: vxlan-blocked
summary: One node's firewall drops flannel's VXLAN packets, and nothing is logged.
description: |
  The host firewall of agent-1 drops inbound UDP 8472, and is loaded at every
  boot. Every Node stays Ready and every pod stays Running.
cluster:
  agents: 2
break:
  - exec:
      node: agent-1
      atBoot: firewall
      script: iptables -w -A INPUT -p udp --dport 8472 -j DROP
expect:
  symptoms:
    - probeFails: {from: agent-0, to: agent-1}
    - probeFails: {from: agent-1, to: server-0}
  cause: vxlan-blocked
  mentions: [agent-1, inbound, "8472"]
fixes:
  - name: open-port
    summary: Remove the rule, and its saved copy.
    steps:
      - exec:
          node: agent-1
          script: |
            iptables -w -D INPUT -p udp --dport 8472 -j DROP
            rm /etc/boot.d/firewall
  - name: open-tcp-port
    summary: Open 8472 for TCP, which VXLAN does not use.
    verdict: ineffective
    steps:
      - exec: {node: agent-1, command: [iptables, -w, -I, INPUT, -p, tcp, --dport, "8472", -j, ACCEPT]}
  - name: reboot-node
    summary: Reboot the node.
    verdict: ineffective
    steps:
      - reboot: agent-1
