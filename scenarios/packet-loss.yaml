# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: packet-loss
summary: One node loses some of the tunnel's packets, so requests are slow or fail now and then.
description: |
  A rule on agent-1 drops one VXLAN packet in twenty at random, as a bad cable
  would. Connections still open, because TCP sends lost packets again.
cluster:
  agents: 2
break:
  - exec:
      node: agent-1
      atBoot: lossy
      script: iptables -w -A INPUT -p udp --dport 8472 -m statistic --mode random --probability 0.05 -j DROP
expect:
  symptoms:
    - sweepFails: packet-loss
  cause: packet-loss
  mentions: [agent-1, INPUT]
fixes:
  - name: remove-rule
    summary: Remove the rule, and its saved copy.
    steps:
      - exec:
          node: agent-1
          script: |
            iptables -w -D INPUT -p udp --dport 8472 -m statistic --mode random --probability 0.05 -j DROP
            rm /etc/boot.d/lossy
  - name: remove-running-rule
    summary: Remove the rule, and forget the saved copy that the next boot loads.
    verdict: ineffective
    durable: true
    steps:
      - exec: {node: agent-1, script: iptables -w -D INPUT -p udp --dport 8472 -m statistic --mode random --probability 0.05 -j DROP}
