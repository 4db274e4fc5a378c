apiVersion: k3repro/v1
kind: Scenario
name: verbs
summary: Each verb that no built-in fix uses. The exec steps check what the step before them did.
cluster:
  agents: 1
  agentConfig: {node-label: [rack=1, zone=a]}
fixes:
  - name: all
    steps:
      - exec: {node: agent-0, atBoot: count, background: true, script: "echo once >>/root-count; echo \"counted $(wc -l </root-count)\""}
      - waitFor: {log: {node: agent-0, contains: counted 1}}
      - reboot: agent-0
      - waitFor: {log: {node: agent-0, contains: counted 2}}
      - exec: {node: agent-0, script: '[ "$(wc -l </root-count)" = 2 ]'}
      - addAgent: {name: new, config: {node-label: [rack=2]}}
      - exec: {node: server-0, script: "kubectl get nodes --selector='rack=2,!zone' --output=name | grep new"}
      - replaceNode: {node: new}
      - exec: {node: server-0, script: "kubectl get nodes --selector=rack=2 --output=name | grep new"}
      - retire: new
      - kubectl: [delete, node, new]
