package netpolicy

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
)

var (
	// stranger is a pod that no policy would allow by its namespace or labels.
	stranger = End{Namespace: "any other", Address: k3s.PodRange().Addr().Next()}
	// outsider is a host on the internet.
	outsider = End{Address: netip.MustParseAddr("203.0.113.1")}
)

// unusedPort is a port that no policy would name.
const unusedPort = 61999

// direction judges a connection between a pod and a stranger. It is fromStranger or toStranger.
type direction func(policies []networkingv1.NetworkPolicy, pod labels.Set) Verdict

// CancelledBy names the policies of one namespace that isolated their pods before, and that still exist but no longer do so,
// because the named policy allows a stranger on any port. Policies add up, so one that allows everything cancels the others.
func CancelledBy(name string, before, after []networkingv1.NetworkPolicy) (cancelled []string) {
	for _, policy := range before {
		pod := leastLabelsFor(policy.Spec.PodSelector)
		isOpened := func(side direction) bool {
			old, now := side(before, pod), side(named(name, after), pod)
			return !old.Allowed && slices.Contains(old.Policies, policy.Name) && now.Allowed && len(now.Policies) > 0
		}
		if exists := len(named(policy.Name, after)) > 0; exists && (isOpened(fromStranger) || isOpened(toStranger)) {
			cancelled = append(cancelled, policy.Name)
		}
	}
	return cancelled
}

// IsEmptied reports whether the named policy was edited so that it isolates no pod, and no other policy has taken over in
// the same direction. pods are the labels of the namespace's pods.
func IsEmptied(name string, before, after []networkingv1.NetworkPolicy, pods []labels.Set) bool {
	old, now := named(name, before), named(name, after)
	if len(old) == 0 || len(now) == 0 {
		return false
	}
	// The policy also guards pods that start later. If none of its pods runs, a new selector may be as good as the old one.
	later := []labels.Set{leastLabelsFor(old[0].Spec.PodSelector)}
	if !slices.ContainsFunc(pods, isolatedBy(old)) {
		later = append(later, leastLabelsFor(now[0].Spec.PodSelector))
	}
	pods = slices.Concat(pods, later)
	isFreed := func(pod labels.Set) bool {
		return slices.ContainsFunc([]direction{fromStranger, toStranger}, func(side direction) bool {
			return !side(old, pod).Allowed && !side(before, pod).Allowed && side(after, pod).Allowed
		})
	}
	return slices.ContainsFunc(pods, isFreed) && !slices.ContainsFunc(pods, isolatedBy(now))
}

// DroppedDirections returns the directions in which the named policy limited one of the pods, and in which no policy selects
// that pod now. It leaves out the pods that had no limit under the healthy cluster's policies.
func DroppedDirections(name string, healthy, before, after []networkingv1.NetworkPolicy, pods []labels.Set) []networkingv1.PolicyType {
	return lists.Filter([]networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}, func(side networkingv1.PolicyType) bool {
		return slices.ContainsFunc(pods, func(pod labels.Set) bool {
			limits := func(policies []networkingv1.NetworkPolicy) bool {
				return !judgeWith(stranger, side, policies, pod).Allowed || !judgeWith(outsider, side, policies, pod).Allowed
			}
			isSelected := len(judgeWith(stranger, side, after, pod).Policies) > 0
			return !isSelected && limits(named(name, before)) && limits(before) && limits(healthy)
		})
	})
}

func named(name string, policies []networkingv1.NetworkPolicy) []networkingv1.NetworkPolicy {
	return lists.Filter(policies, func(policy networkingv1.NetworkPolicy) bool { return policy.Name == name })
}

func isolatedBy(policies []networkingv1.NetworkPolicy) func(pod labels.Set) bool {
	return func(pod labels.Set) bool {
		return !fromStranger(policies, pod).Allowed || !toStranger(policies, pod).Allowed
	}
}

func fromStranger(policies []networkingv1.NetworkPolicy, pod labels.Set) Verdict {
	return judgeWith(stranger, networkingv1.PolicyTypeIngress, policies, pod)
}

func toStranger(policies []networkingv1.NetworkPolicy, pod labels.Set) Verdict {
	return judgeWith(stranger, networkingv1.PolicyTypeEgress, policies, pod)
}

// judgeWith judges a connection between a pod and another end, in one direction.
func judgeWith(other End, side networkingv1.PolicyType, policies []networkingv1.NetworkPolicy, pod labels.Set) Verdict {
	own := End{Namespace: "its own", Labels: pod}
	if side == networkingv1.PolicyTypeIngress {
		return Ingress(policies, Flow{From: other, To: own, Protocol: corev1.ProtocolTCP, Port: unusedPort})
	}
	return Egress(policies, Flow{From: own, To: other, Protocol: corev1.ProtocolTCP, Port: unusedPort})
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
