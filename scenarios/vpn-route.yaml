# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: vpn-route
summary: A VPN's route for 10.0.0.0/8 takes the packets of one node's pods.
description: |
  A subnet router advertises 10.0.0.0/8, and agent-0 accepts the route. Tailscale
  is modelled by an empty bridge named tailscale0, with the routing rule and the
  table 52 that Tailscale uses. The kernel looks in that table before the main
  table, which holds flannel's routes.
cluster:
  agents: 1
break:
  - exec:
      node: agent-0
      atBoot: vpn
      script: |
        ip link add tailscale0 type bridge
        ip link set tailscale0 up
        ip rule add priority 5270 table 52
        ip route add 10.0.0.0/8 dev tailscale0 table 52
expect:
  symptoms:
    - probeFails: {from: agent-0, to: server-0}
  cause: vpn-conflict
  effects: [overlay-state-lost]
  mentions: [agent-0, tailscale0, 10.0.0.0/8]
fixes:
  - name: refuse-route
    summary: Stop accepting the route, now and at boot.
    steps:
      - exec:
          node: agent-0
          script: |
            ip route del 10.0.0.0/8 dev tailscale0 table 52
            sed -i '/10.0.0.0/d' /etc/boot.d/vpn
  - name: delete-route
    summary: Delete the route, which the VPN adds again at the next boot.
    verdict: ineffective
    durable: true
    steps:
      - exec: {node: agent-0, script: ip route del 10.0.0.0/8 dev tailscale0 table 52}
