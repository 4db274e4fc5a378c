# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: etcd-ports-blocked
summary: A server's firewall refuses new connections to etcd.
description: |
  A rule on server-2 rejects new connections to TCP 2379 and 2380. Open
  connections keep working, so etcd keeps all its members until one restarts.
cluster:
  servers: 3
  agents: 0
break:
  - exec:
      node: server-2
      atBoot: firewall
      script: iptables -w -A INPUT ! -i lo -p tcp --dport 2379:2380 -m conntrack --ctstate NEW -j REJECT
expect:
  symptoms:
    - sweepFails: etcd-peers
  cause: etcd-peer-unreachable
  mentions: [server-2, "2379"]
fixes:
  - name: open-port
    summary: Remove the rule, and its saved copy.
    steps:
      - exec:
          node: server-2
          script: |
            iptables -w -D INPUT ! -i lo -p tcp --dport 2379:2380 -m conntrack --ctstate NEW -j REJECT
            rm /etc/boot.d/firewall
  - name: open-client-port
    summary: Open 2379, and forget 2380, on which the members talk to each other.
    verdict: ineffective
    steps:
      - exec: {node: server-2, command: [iptables, -w, -I, INPUT, -p, tcp, --dport, "2379", -j, ACCEPT]}
