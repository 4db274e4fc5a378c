apiVersion: k3repro/v1
kind: Scenario
name: state-in-tmp
summary: A fix that needs its file in /tmp does not last. The scenario's own file there does.
cluster:
  agents: 1
break:
  - exec: {node: agent-0, script: echo 8472 >/tmp/port}
  - exec:
      node: agent-0
      atBoot: firewall
      script: '[ -e /tmp/open ] || iptables -w -I INPUT -p udp --dport "$(cat /tmp/port)" -j DROP'
expect:
  symptoms:
    - probeFails: {from: agent-0, to: server-0}
  cause: vxlan-blocked
fixes:
  - name: flag-in-tmp
    verdict: ineffective
    steps:
      - exec: {node: agent-0, script: touch /tmp/open; iptables -w -D INPUT -p udp --dport 8472 -j DROP}
