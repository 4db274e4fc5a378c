# yaml-language-server: $schema=scenario.schema.json
apiVersion: k3repro/v1
kind: Scenario
name: agent-churn
summary: Fleet's agent is replaced again and again, because two tolerations swap places.
description: |
  Fleet and Rancher do not run here. Two scripts model them against the real API
  server.

  The writer models Rancher 2.12. It copies the control plane's taints into the
  local Cluster's agentTolerations, in an order that changes. The importer models
  Fleet v0.13. It deletes the agent's Deployment and creates it again whenever the
  hash of that field changes, and the hash depends on the order.

  The fix sort-at-writer edits the writer script, not Rancher. It shows that a
  fixed order ends the loop. It does not show that any release of Rancher does so.
cluster:
  agents: 1
setup:
  - apply: |
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: clusters.fleet.cattle.io}
      spec:
        group: fleet.cattle.io
        scope: Namespaced
        names: {kind: Cluster, plural: clusters}
        versions:
          - name: v1alpha1
            served: true
            storage: true
            schema:
              openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      ---
      apiVersion: v1
      kind: Namespace
      metadata: {name: fleet-local}
  - kubectl: [wait, --for=condition=Established, crd/clusters.fleet.cattle.io]
  - apply: |
      apiVersion: fleet.cattle.io/v1alpha1
      kind: Cluster
      metadata: {name: local, namespace: fleet-local}
      spec: {agentTolerations: []}
workloads:
  - |
    apiVersion: v1
    kind: Namespace
    metadata: {name: cattle-fleet-local-system}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: fleet-agent, namespace: cattle-fleet-local-system}
    spec:
      selector: {matchLabels: {app: fleet-agent}}
      template:
        metadata: {labels: {app: fleet-agent}}
        spec:
          terminationGracePeriodSeconds: 0
          containers:
            - {name: fleet-agent, image: "k3repro/probe:1", command: [sleep, "86400"]}
break:
  - kubectl: [taint, node, server-0, "node-role.kubernetes.io/control-plane:NoSchedule", "node-role.kubernetes.io/etcd:NoSchedule"]
  - exec:
      node: server-0
      background: true
      atBoot: writer
      script: |
        # The writer. The file holds the command that orders the taints, so that a fix can replace it.
        [ -f /etc/order-taints ] || echo 'if [ $((round % 2)) = 0 ]; then sort; else sort -r; fi' >/etc/order-taints
        set +e
        round=0
        while :; do
          if taints=$(kubectl get node server-0 --output=jsonpath='{range .spec.taints[*]}{"{"}"key":"{.key}","operator":"Exists","effect":"{.effect}"{"}\n"}{end}'); then
            tolerations=$(echo "$taints" | . /etc/order-taints | tr '\n' ',' | sed 's/,$//')
            kubectl patch clusters.fleet.cattle.io local --namespace=fleet-local --field-manager=rancher \
              --type=merge --patch='{"spec":{"agentTolerations":['"$tolerations"']}}' >/dev/null
          fi
          round=$((round + 1))
          sleep 4
        done
  - exec:
      node: server-0
      background: true
      atBoot: importer
      script: |
        # The importer.
        set +e
        while :; do
          kubectl get clusters.fleet.cattle.io local --namespace=fleet-local --watch \
            --output=jsonpath='{.spec.agentTolerations}{"\n"}' |
          while read -r tolerations; do
            hash=$(echo "$tolerations" | sha256sum)
            [ "$hash" = "$(cat /var/lib/deployed-hash 2>/dev/null)" ] && continue
            kubectl delete deployment fleet-agent --namespace=cattle-fleet-local-system --ignore-not-found --wait=false >/dev/null
            kubectl create --field-manager=fleetcontroller --validate=false --filename=- >/dev/null <<END && echo "$hash" >/var/lib/deployed-hash
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: fleet-agent, namespace: cattle-fleet-local-system}
        spec:
          selector: {matchLabels: {app: fleet-agent}}
          template:
            metadata: {labels: {app: fleet-agent}}
            spec:
              terminationGracePeriodSeconds: 0
              tolerations: $tolerations
              containers:
                - {name: fleet-agent, image: "k3repro/probe:1", command: [sleep, "86400"]}
        END
          done
          sleep 1
        done
period: 5s
expect:
  symptoms:
    - event: {object: fleet-agent, reason: ScalingReplicaSet, times: 4}
  cause: agent-churn
  mentions: [fleet-agent, fleet-local/local, rancher, fleetcontroller, spec.agentTolerations, only the order differs]
fixes:
  - name: sort-at-writer
    summary: Make the script that models Rancher sort the tolerations, as the upstream fix does.
    modelled: This fix only edits the scenario's own script. On production, upgrade Rancher. No upgrade was tested.
    steps:
      - exec: {node: server-0, script: echo sort >/etc/order-taints}
  - name: leave-one-taint
    summary: Remove one of the two taints, so that there is only one order.
    steps:
      - kubectl: [taint, node, server-0, "node-role.kubernetes.io/etcd:NoSchedule-"]
  - name: reinstall-agent
    summary: Delete the agent and let the importer deploy it again.
    verdict: ineffective
    steps:
      - kubectl: [delete, deployment, fleet-agent, --namespace=cattle-fleet-local-system, --ignore-not-found]
      - exec: {node: server-0, command: [rm, -f, /var/lib/deployed-hash]}
