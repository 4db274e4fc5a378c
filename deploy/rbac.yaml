# The least that `k3repro diagnose` and `k3repro replicate` need. It allows no
# write, and no Secret.
#
#   kubectl apply -f deploy/rbac.yaml
#   k3repro diagnose --as system:serviceaccount:kube-system:k3repro-reader
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k3repro-reader
  namespace: kube-system
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k3repro-reader
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services, events, persistentvolumes]
    verbs: [list]
  # Only the logs that a detector needs are read, such as those of flannel,
  # CoreDNS, Rancher and Fleet, but RBAC cannot pick pods by the start of a name.
  # Without this rule, those detectors are listed as not checked.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kube-proxy, kube-flannel-cfg, canal-config, rke2-canal-config]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list]
  # watch, and Fleet's clusters, are for --watch.
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [fleet.cattle.io]
    resources: [clusters]
    verbs: [list, watch]
  - nonResourceURLs: [/version, /apis, /apis/storage.k8s.io/v1]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k3repro-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: k3repro-reader
subjects:
  - kind: ServiceAccount
    name: k3repro-reader
    namespace: kube-system
