# The least that `k3repro check` needs, beside the reading role of rbac.yaml.
#
#   kubectl apply -f deploy/rbac.yaml -f deploy/rbac-check.yaml
#   k3repro check --hosts --as system:serviceaccount:kube-system:k3repro-checker
#
# Each check has a namespace of its own, and RBAC cannot pick namespaces by the
# start of a name. So the role is cluster-wide, and the admission policy below
# (Kubernetes 1.30 or later) confines its writes and execs. Do not apply one
# without the other.
#
# A privileged pod is root on its node. To rule out --hosts, take 'privileged'
# out of the policy. That also refuses the pod that reads ip_forward, and check
# then says what it could not rule out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k3repro-checker
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps, batch, networking.k8s.io, scheduling.k8s.io]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: ["*"]
  matchConditions:
    - name: is-the-checker
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:k3repro-checker'
  variables:
    - name: isNamespace
      expression: request.resource.resource == 'namespaces'
    - name: isClass
      expression: request.resource.resource == 'priorityclasses'
  validations:
    - expression: >-
        !variables.isClass || request.operation == 'DELETE' ||
        object.value < 0 && !(has(object.globalDefault) && object.globalDefault)
      message: this account may make only a PriorityClass that is below zero and no default
    - expression: "(variables.isNamespace || variables.isClass ? request.name : request.namespace).startsWith('k3repro-check-')"
      message: this account writes only in namespaces named k3repro-check-*
    - expression: >-
        !variables.isNamespace || request.operation == 'DELETE' ||
        object.metadata.labels['pod-security.kubernetes.io/enforce'] in ['baseline', 'privileged']
      message: this account may not make a namespace of that Pod Security level
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k3repro-checker
spec:
  policyName: k3repro-checker
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k3repro-checker
  namespace: kube-system
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k3repro-checker
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, get, list, delete]
  # Rancher's webhook asks for this before it admits a namespace with a Pod Security label.
  - apiGroups: [management.cattle.io]
    resources: [projects]
    verbs: [updatepsa]
  # An empty namespace would stay for as long as metrics-server cannot be reached.
  - apiGroups: [""]
    resources: [namespaces/finalize]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  # An exec is a get over WebSockets, and a create over SPDY.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Under its own class, the check's pods preempt nothing.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, deletecollection]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, watch, deletecollection]
  - apiGroups: [""]
    resources: [events]
    verbs: [watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, deletecollection]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [deletecollection]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    resourceNames: [timer]
    verbs: [get, patch]
  # The servers' addresses.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # The ports that Services use between pods, and for --from their endpoints.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # A policy on the check's own pods shows whether policies are enforced.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, deletecollection]
  # To tell a policy from a fault.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [globalnetworkpolicies]
    verbs: [list]
  - apiGroups: [cilium.io]
    resources: [ciliumclusterwidenetworkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k3repro-checker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: k3repro-checker
subjects:
  - kind: ServiceAccount
    name: k3repro-checker
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k3repro-checker-reads
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: k3repro-reader
subjects:
  - kind: ServiceAccount
    name: k3repro-checker
    namespace: kube-system
