# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: server-flag-on-agent
summary: An agent's unit has a flag that only servers know, so the agent does not start.
description: |
  A drop-in gives k3s-agent.service the flag --disable. The installer writes the
  same flag when one command line is used for both servers and agents. The agent
  exits at every start, and its pods keep running.
cluster:
  nodeKind: host
  agents: 1
break:
  - exec:
      node: agent-0
      script: |
        mkdir -p /etc/systemd/system/k3s-agent.service.d
        printf '[Service]\nExecStart=\nExecStart=/usr/local/bin/k3s agent --disable traefik\n' >/etc/systemd/system/k3s-agent.service.d/flags.conf
        systemctl daemon-reload
        systemctl restart --no-block k3s-agent
expect:
  symptoms:
    - node: {name: agent-0}
  cause: config-invalid
  effects: [node-not-ready]
  mentions: [agent-0, --disable]
fixes:
  - name: remove-flag
    summary: Remove the drop-in, and restart the agent.
    steps:
      - exec:
          node: agent-0
          script: |
            rm /etc/systemd/system/k3s-agent.service.d/flags.conf
            systemctl daemon-reload
            systemctl restart k3s-agent
  - name: forget-daemon-reload
    summary: Remove the drop-in, and restart the agent with the unit that systemd loaded before.
    verdict: ineffective
    steps:
      - exec:
          node: agent-0
          script: |
            rm /etc/systemd/system/k3s-agent.service.d/flags.conf
            systemctl restart --no-block k3s-agent
