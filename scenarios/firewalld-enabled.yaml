# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: firewalld-enabled
summary: firewalld has k3s's ports open, and rejects what pods send.
description: |
  Each node runs the real firewalld. Its public zone opens the ports of the API,
  the kubelet and flannel, but no zone trusts the pod and service ranges.
cluster:
  nodeKind: host
  agents: 1
break:
  - exec:
      node: all
      script: |
        firewall-offline-cmd --add-port=6443/tcp --add-port=10250/tcp --add-port=8472/udp
        systemctl enable --now firewalld
        firewall-cmd --state
  # This release of firewalld removes flannel's and kube-proxy's rules as it starts.
  - restartK3s: all
expect:
  symptoms:
    - probeFails: {from: agent-0, to: server-0}
  cause: forward-dropped
  effects: [dns-upstream-unreachable]
fixes:
  - name: trust-ranges
    summary: Trust the pod and service ranges, now and in the saved configuration.
    steps:
      - script: {node: all, file: firewalld-enabled/trust-ranges.sh}
  - name: trust-until-reboot
    summary: Trust them without --permanent.
    verdict: ineffective
    steps:
      - script: {node: all, file: firewalld-enabled/trust-until-reboot.sh}
  - name: restrict-api
    summary: Trust them, and open the API only to the operator. Agents need it too.
    verdict: harmful
    steps:
      - script: {node: all, file: firewalld-enabled/restrict-api.sh}
  - name: playbook
    summary: Trust the ranges with Ansible.
    steps:
      - playbook: {file: firewalld-enabled/trust-ranges.yml}
