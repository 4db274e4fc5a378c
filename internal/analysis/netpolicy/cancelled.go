package netpolicy

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/k3s"
)

// stranger is a pod that no policy would allow by its namespace or labels, and unusedPort is a port that none would name.
var stranger = End{Namespace: "any other", Address: k3s.PodRange().Addr().Next()}

const unusedPort = 61999

// CancelledBy names the policies of one namespace that isolated their pods before, and that still exist but no longer do so,
// because the named policy allows a stranger on any port. Policies add up, so one that allows everything cancels the others.
func CancelledBy(name string, before, after []networkingv1.NetworkPolicy) (cancelled []string) {
	named := slices.DeleteFunc(slices.Clone(after), func(policy networkingv1.NetworkPolicy) bool { return policy.Name != name })
	for _, policy := range before {
		pod := End{Namespace: "its own", Labels: leastLabelsFor(policy.Spec.PodSelector)}
		isOpened := func(side func([]networkingv1.NetworkPolicy, Flow) Verdict, from, to End) bool {
			flow := Flow{From: from, To: to, Protocol: corev1.ProtocolTCP, Port: unusedPort}
			old, now := side(before, flow), side(named, flow)
			return !old.Allowed && slices.Contains(old.Policies, policy.Name) && now.Allowed && len(now.Policies) > 0
		}
		exists := slices.ContainsFunc(after, func(other networkingv1.NetworkPolicy) bool { return other.Name == policy.Name })
		if exists && (isOpened(Ingress, stranger, pod) || isOpened(Egress, pod, stranger)) {
			cancelled = append(cancelled, policy.Name)
		}
	}
	return cancelled
}

// leastLabelsFor returns the labels of a pod that has only what a selector asks for.
func leastLabelsFor(selector metav1.LabelSelector) labels.Set {
	set := labels.Set{}
	maps.Copy(set, selector.MatchLabels)
	for _, required := range selector.MatchExpressions {
		switch required.Operator {
		case metav1.LabelSelectorOpIn:
			set[required.Key] = required.Values[0]
		case metav1.LabelSelectorOpExists:
			set[required.Key] = ""
		default: // The other operators ask for a label to be absent.
		}
	}
	return set
}
