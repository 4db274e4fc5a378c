package stock

import (
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

// PolicyKind is the kind of a network policy.
const PolicyKind = "NetworkPolicy"

// Policies returns the network policies of a namespace, each with its name and spec.
func (s Stock) Policies(namespace string) (all []networkingv1.NetworkPolicy) {
	for _, item := range s.Items {
		var policy networkingv1.NetworkPolicy
		isPolicy := item.Object.Kind == PolicyKind && item.Object.Group == networkingv1.GroupName
		if isPolicy && item.Object.Namespace == namespace && yaml.Unmarshal([]byte(item.Text), &policy) == nil {
			policy.Name = item.Object.Name
			all = append(all, policy)
		}
	}
	slices.SortFunc(all, func(a, b networkingv1.NetworkPolicy) int { return strings.Compare(a.Name, b.Name) })
	return all
}
