# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: csinode-api-missing
summary: A kubelet cannot create its CSINode, because the server does not serve that API.
description: |
  In 2019 a 1.17 kubelet met this on an older server. No supported skew lacks
  the API today, so the server is told not to serve it. That would kill the
  server's own kubelet too, so it runs none.
cluster:
  agents: 2
  serverConfig:
    disable-agent: true
    kube-apiserver-arg: runtime-config=storage.k8s.io/v1/csinodes=false
faultAtBoot: true
expect:
  symptoms:
    - node: {name: agent-0, contains: "caused by: the server could not find the requested resource"}
    - log: {node: agent-0, contains: "error updating CSINode annotation: timed out waiting for the condition"}
  cause: version-skew
  mentions: [CSINode, CSIMigration]
fixes:
  - name: serve-api
    summary: Serve the API, and restart the kubelets, which have stopped asking often.
    steps:
      - configure: {node: servers, unset: [kube-apiserver-arg]}
      - restartK3s: all
  - name: restart-agent
    summary: Restart k3s on the agents.
    verdict: ineffective
    steps:
      - restartK3s: agents
