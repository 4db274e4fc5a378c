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
	"github.com/k3repro/k3repro/pkg/evidence"
)

// clusterPolicies apply to any namespace. Their rules are not read: that one exists is doubt enough.
var clusterPolicies = []struct{ kind, path string }{
	{"AdminNetworkPolicy", "/apis/policy.networking.k8s.io/v1alpha1/adminnetworkpolicies"},
	{"BaselineAdminNetworkPolicy", "/apis/policy.networking.k8s.io/v1alpha1/baselineadminnetworkpolicies"},
	{"GlobalNetworkPolicy", "/apis/crd.projectcalico.org/v1/globalnetworkpolicies"},
	{"CiliumClusterwideNetworkPolicy", "/apis/cilium.io/v2/ciliumclusterwidenetworkpolicies"},
}

// beyondPolicy fail for a policy only where all traffic does. It does not go by size, change a source, or lose a part.
var beyondPolicy = []evidence.SweepCheck{evidence.SweepLargePackets, evidence.SweepSourceAddress, evidence.SweepPacketLoss}

// excusePolicies takes back the failures that a network policy could have caused.
// Nobody intends to close CoreDNS to every pod, so that failure stands, and names the policy. In the lab, all stand.
func (s *Sweep) excusePolicies(ctx context.Context, attempts []*attempt) {
	suspects := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return !a.outcome.failed() || !a.subjectToPolicy() })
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
		case slices.Contains(beyondPolicy, id) && carried[[2]*node{a.from, a.to}]:
			continue
		}
		if policy != "" {
			a.outcome = notChecked("it failed, which %s may intend", policy)
		}
	}
}

func (a *attempt) subjectToPolicy() bool {
	return len(a.command) > 0 && (a.check.from == inPod || a.check.toPod)
}

// policyOnOwnPods finds one that a controller has put into the new namespace, or one for the whole cluster.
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

// policyOnDNS finds one that closes CoreDNS to the sweep's pods, and reports whether another pod could be let in.
func (s *Sweep) policyOnDNS(ctx context.Context) (closing evidence.Ref, admitsOthers bool) {
	if s.controller == controllerAbsent {
		return closing, false
	}
	query := netpolicy.Flow{
		From: netpolicy.End{Namespace: s.namespace, NamespaceLabels: labels.Set{corev1.LabelMetadataName: s.namespace}},
		To: netpolicy.End{
			Namespace: metav1.NamespaceSystem, Labels: labels.Set{"k8s-app": "kube-dns"}, Ports: []corev1.ContainerPort{{Name: "dns", ContainerPort: 53}},
		},
		Protocol: corev1.ProtocolUDP, Port: 53,
	}
	policies := s.policiesOn(ctx, query.To.Namespace, query.To.Labels)
	if verdict := netpolicy.Ingress(policies, query); !verdict.Allowed {
		closing = evidence.Ref{Kind: "NetworkPolicy", Namespace: query.To.Namespace, Name: verdict.Policies[0]}
		// Of several, the default-deny policy is the one that a user looks for.
		for _, policy := range policies {
			if len(policy.Spec.Ingress) == 0 && slices.Contains(verdict.Policies, policy.Name) {
				closing.Name = policy.Name
			}
		}
	}
	return closing, slices.ContainsFunc(policies, func(policy networkingv1.NetworkPolicy) bool { return len(policy.Spec.Ingress) > 0 })
}

// policiesOn gives none if they cannot be listed, and the failure then stands.
func (s *Sweep) policiesOn(ctx context.Context, namespace string, pod labels.Set) []networkingv1.NetworkPolicy {
	var all []networkingv1.NetworkPolicy
	_ = eachListed(ctx, metav1.ListOptions{}, s.client.NetworkingV1().NetworkPolicies(namespace).List, func(policy *networkingv1.NetworkPolicy) {
		if policy.Name != s.id {
			all = append(all, *policy)
		}
	})
	return netpolicy.Selecting(all, pod)
}
