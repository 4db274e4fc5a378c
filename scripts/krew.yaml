apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: k3repro
spec:
  version: @VERSION@
  homepage: https://github.com/k3repro/k3repro
  shortDescription: Diagnose k3s networking and rehearse fixes
  description: |
    Names the cause of k3s, flannel and Rancher agent failures, copies a cluster
    and its fault onto k3d, and judges whether a fix works and what it costs.
  caveats: |
    Rehearsing a fix needs Docker. Diagnosing does not.
  platforms:
