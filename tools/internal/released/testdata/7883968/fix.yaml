# Every field of a fix file and every verb, as the first release read them. It is for cidr-exhaustion, and is never run.
apiVersion: k3repro/v1
kind: Fix
name: every-verb
summary: Uses the whole format.
verdict: harmful
unsupported: Nobody supports this.
makesRoom: true
budget: {timeToRecover: 2m, trafficGap: 5s, apiDowntime: 30s, podsDisrupted: 3, nodesRestarted: 2}
steps:
  - addHost: {name: web, image: probe, command: [httpd, -f], pingPort: 80}
  - exec: {node: [server-0, late], script: "ping -c1 {{address web}}", background: true, atBoot: ping}
  - exec: {node: agents, command: [ip, route]}
  - kubectl: [get, nodes]
  - apply: "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
  - configure:
      node: servers
      clusterCIDR: 10.40.0.0/14,fd00:42::/56
      serviceCIDR: 10.50.0.0/16,fd00:43::/112
      nodeMask: 25
      nodeMaskIPv6: 64
      flannelBackend: host-gw
      set: {tls-san: [a.example.test, b.example.test], kubelet-arg+: max-pods=50}
      unset: [node-label]
  - restartK3s: all
  - reboot: late
  - addAgent: {name: extra, version: "1.30", config: {node-label: a=b}}
  - stopNode: extra
  - replaceNode: {node: late, version: v1.32.8+k3s1}
  - registerNodes: {prefix: gone, count: 2, deadFor: 48h, podCIDRs: [10.40.1.0/25]}
  - registerNodes: {prefix: idle, count: 1, live: true}
  - waitFor: {event: {node: late, object: web, reason: Started, contains: container, times: 2}}
  - rebuild: {clusterCIDR: 10.48.0.0/14}
