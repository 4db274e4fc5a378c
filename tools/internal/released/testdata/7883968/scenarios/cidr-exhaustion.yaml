# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: cidr-exhaustion
summary: A node joins after the last pod subnet is gone.
description: |
  The 257th node of a default cluster, in small. 10.42.0.0/22 holds four node
  subnets. The server, an agent and two dead Nodes take them all, so the next
  agent turns Ready with no podCIDR, flannel waits in silence, and every pod on
  it fails for want of /run/flannel/subnet.env.
cluster:
  agents: 1
  clusterCIDR: 10.42.0.0/22
  serviceCIDR: 10.42.4.0/22
break:
  - registerNodes: {prefix: dead, count: 2}
  - addAgent: {name: late}
expect:
  symptoms:
    - event: {node: late, reason: CIDRNotAvailable}
    - event: {node: late, contains: "open /run/flannel/subnet.env: no such file"}
  cause: cidr-exhaustion
  effects: [podcidr-unassigned, missing-subnet-env]
  mentions: [10.42.0.0/22]
fixes:
  - name: delete-dead-node
    summary: Free the subnet of a dead node, and nudge the one that waits.
    steps:
      - kubectl: [delete, node, dead-0]
      # A freed subnet wakes no waiter, and the allocator backs off for up to
      # 1000s. Any update of the waiting Node makes it try again at once.
      - kubectl: [annotate, node, late, k3repro.io/nudge=1, --overwrite]
  - name: widen-into-service-range
    summary: Double the pod range, although the new half is the service range.
    verdict: ineffective
    unsupported: k3s does not support changing the pod range of a running cluster.
    steps:
      - configure: {node: servers, clusterCIDR: 10.42.0.0/21}
      - restartK3s: all
  - name: move-to-new-range
    summary: Switch to a large range that leaves the present nodes outside.
    verdict: harmful
    unsupported: k3s does not support changing the pod range of a running cluster.
    steps:
      - configure: {node: servers, clusterCIDR: 10.52.0.0/16}
      - restartK3s: servers
  - name: restart-agent
    summary: Restart k3s on the node that waits.
    verdict: ineffective
    steps:
      - restartK3s: late
