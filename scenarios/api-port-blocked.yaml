# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: api-port-blocked
summary: An agent's firewall refuses new connections to the API.
description: |
  A rule on agent-0 rejects new connections to TCP 6443. Open connections keep
  working, so the node stays Ready until it or the server restarts.
cluster:
  agents: 1
break:
  - exec:
      node: agent-0
      atBoot: firewall
      script: iptables -w -A OUTPUT ! -o lo -p tcp --dport 6443 -m conntrack --ctstate NEW -j REJECT
expect:
  symptoms:
    - sweepFails: node-to-api
  cause: server-unreachable
  mentions: [agent-0, "6443"]
fixes:
  - name: open-port
    summary: Remove the rule, and its saved copy.
    steps:
      - exec:
          node: agent-0
          script: |
            iptables -w -D OUTPUT ! -o lo -p tcp --dport 6443 -m conntrack --ctstate NEW -j REJECT
            rm /etc/boot.d/firewall
  - name: open-inbound-port
    summary: Open 6443 for inbound connections, though the rule refuses outbound ones.
    verdict: ineffective
    steps:
      - exec: {node: agent-0, command: [iptables, -w, -I, INPUT, -p, tcp, --dport, "6443", -j, ACCEPT]}
