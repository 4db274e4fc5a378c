# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: stale-cni-bridge
summary: A node joins again, gets another subnet, and keeps its old bridge.
description: |
  With k3s's own CNI config, the bridge plugin changes the address of cni0 when
  the subnet changes. With the config from flannel's manifest it does not, so this
  node uses that config. Its Node is deleted and joins again with the next subnet.
  After that, no new pod starts.
cluster:
  agents: 1
setup:
  - exec:
      node: agent-0
      script: |
        echo '{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [{"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
          {"type": "portmap", "capabilities": {"portMappings": true}}]}' \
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
    summary: Restart k3s on the node. That does not remove the bridge.
    verdict: ineffective
    steps:
      - restartK3s: agent-0
