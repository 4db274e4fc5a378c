# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: stale-cni-bridge
summary: A node joins again, gets another subnet, and keeps its old bridge.
description: |
  k3s's own CNI config has the bridge plugin readdress cni0. The one that
  flannel's manifest installs does not, so this node is given that one. Its Node
  is deleted and comes back with the next subnet, and no new pod starts.
cluster:
  agents: 1
setup:
  - exec:
      node: agent-0
      script: |
        echo '{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [{"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}}]}' \
          >/var/lib/rancher/k3s/agent/etc/cni/net.d/05-flannel.conflist
break:
  - kubectl: [delete, node, agent-0]
  - restartK3s: agent-0
expect:
  symptoms:
    - sweepFails: new-workload
  cause: stale-cni-bridge
  mentions: [agent-0]
fixes:
  - name: reboot-node
    summary: Reboot the node, which removes the bridge.
    steps:
      - reboot: agent-0
  - name: restart-agent
    summary: Restart k3s on the node. The bridge outlives that.
    verdict: ineffective
    steps:
      - restartK3s: agent-0
