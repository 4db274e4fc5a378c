package sweep

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/k3repro/k3repro/internal/analysis/netpolicy"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// clusterPolicies can apply to any namespace. Their rules are not read: if one exists, it may explain a failure.
var clusterPolicies = []struct{ kind, path string }{
	{"AdminNetworkPolicy", "/apis/policy.networking.k8s.io/v1alpha1/adminnetworkpolicies"},
	{"BaselineAdminNetworkPolicy", "/apis/policy.networking.k8s.io/v1alpha1/baselineadminnetworkpolicies"},
	{"GlobalNetworkPolicy", "/apis/crd.projectcalico.org/v1/globalnetworkpolicies"},
	{"CiliumClusterwideNetworkPolicy", "/apis/cilium.io/v2/ciliumclusterwidenetworkpolicies"},
}

// unaffectedByPolicy are checks that a policy can fail only by blocking all traffic.
// A policy does not filter by size, rewrite a source address, or drop only some packets.
var unaffectedByPolicy = []evidence.SweepCheck{evidence.SweepLargePackets, evidence.SweepSourceAddress, evidence.SweepPacketLoss}

// waivePolicyFailures changes the failures that a network policy may explain to "not checked". A Strict sweep waives none.
// If a policy closes CoreDNS to every pod, that is never intended, so the failure stays and names the policy.
func (s *Sweep) waivePolicyFailures(ctx context.Context, attempts []*attempt) {
	suspects := lists.Filter(attempts, func(a *attempt) bool { return a.outcome.failed() && a.subjectToPolicy() })
	if len(suspects) == 0 {
		return
	}
	onPods := ""
	if !s.options.Strict {
		onPods = s.policyOnOwnPods(ctx)
	}
	onDNS, admitsOthers := s.policyOnDNS(ctx)
	carried := map[[2]*node]bool{}
	for _, a := range attempts {
		if a.check.id == evidence.SweepPodTraffic && a.outcome.status == evidence.SweepPassed {
			carried[[2]*node{a.from, a.to}] = true
		}
	}
	for _, a := range suspects {
		policy := onPods
		switch id := a.check.id; {
		case id == evidence.SweepDNS && policy == "" && onDNS.Name != "":
			if policy = "NetworkPolicy " + onDNS.Namespace + "/" + onDNS.Name; s.options.Strict || !admitsOthers {
				a.policy, a.outcome = onDNS, failed("%s closes CoreDNS: %s", policy, a.outcome.detail)
				continue
			}
		case slices.Contains(unaffectedByPolicy, id) && carried[[2]*node{a.from, a.to}]:
			continue
		}
		if policy != "" {
			a.outcome = notChecked("it failed, which %s may intend", policy)
		}
	}
}

func (a *attempt) subjectToPolicy() bool {
	involvesPod := a.check.from == inPod || a.check.toPod
	return involvesPod && len(a.command) > 0
}

// policyOnOwnPods names a policy that a controller put into the sweep's namespace, or a cluster-wide policy.
func (s *Sweep) policyOnOwnPods(ctx context.Context) string {
	if policies := s.policiesOn(ctx, s.namespace, labels.Set{sweepLabel: s.id, serverLabel: s.id}); len(policies) > 0 {
		return "NetworkPolicy " + policies[0].Name + " in the sweep's namespace"
	}
	for _, kind := range clusterPolicies {
		list := s.client.Discovery().RESTClient().Get().AbsPath(kind.path).Param("limit", "1").SetHeader("Accept", runtime.ContentTypeJSON)
		var found metav1.PartialObjectMetadataList
		if body, err := request(ctx, list.DoRaw); err == nil && json.Unmarshal(body, &found) == nil && len(found.Items) > 0 {
			return kind.kind + " " + found.Items[0].Name
		}
	}
	return ""
}

// policyOnDNS finds a policy that closes CoreDNS to the sweep's pods, and reports whether other pods may still be allowed.
func (s *Sweep) policyOnDNS(ctx context.Context) (closing evidence.Ref, admitsOthers bool) {
	if s.controller == controllerAbsent {
		return closing, false
	}
	query := netpolicy.Flow{
		From: netpolicy.End{Namespace: s.namespace, NamespaceLabels: labels.Set{corev1.LabelMetadataName: s.namespace}},
		To: netpolicy.End{
			Namespace: metav1.NamespaceSystem, Labels: labels.Set{"k8s-app": "kube-dns"},
			Ports: []corev1.ContainerPort{{Name: "dns", ContainerPort: 53}},
		},
		Protocol: corev1.ProtocolUDP, Port: 53,
	}
	policies := s.policiesOn(ctx, query.To.Namespace, query.To.Labels)
	if verdict := netpolicy.Ingress(policies, query); !verdict.Allowed {
		closing = evidence.Ref{Kind: "NetworkPolicy", Namespace: query.To.Namespace, Name: verdict.Policies[0]}
		// If several policies apply, name the default-deny one, which users look for first.
		for _, policy := range policies {
			if len(policy.Spec.Ingress) == 0 && slices.Contains(verdict.Policies, policy.Name) {
				closing.Name = policy.Name
			}
		}
	}
	return closing, slices.ContainsFunc(policies, func(policy networkingv1.NetworkPolicy) bool { return len(policy.Spec.Ingress) > 0 })
}

// policiesOn returns the policies that select a pod. If they cannot be listed it returns none, and no failure is waived.
func (s *Sweep) policiesOn(ctx context.Context, namespace string, pod labels.Set) []networkingv1.NetworkPolicy {
	var all []networkingv1.NetworkPolicy
	list := s.client.NetworkingV1().NetworkPolicies(namespace).List
	_ = EachListed(ctx, metav1.ListOptions{}, list, func(policy *networkingv1.NetworkPolicy) {
		if policy.Name != s.id {
			all = append(all, *policy)
		}
	})
	return netpolicy.Selecting(all, pod)
}
