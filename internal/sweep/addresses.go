package sweep

import (
	"context"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/k3s"
)

// addressBook covers the whole cluster, because a tested node can clash with one that is not tested.
type addressBook struct {
	// byNode lists the addresses of each node's running pods. holders lists the pods that have each address.
	byNode  map[string][]heldAddress
	holders map[string][]string
	// clashes holds a failure for each node whose podCIDR overlaps another.
	clashes map[string]outcome
	// agentServers lists the servers of the Rancher agents on each node.
	agentServers map[string][]agentServer
}

type heldAddress struct{ address, pod string }

func (s *Sweep) readAddresses(ctx context.Context) (*addressBook, error) {
	book := &addressBook{
		byNode: map[string][]heldAddress{}, holders: map[string][]string{},
		clashes: rangeClashes(s.registered), agentServers: map[string][]agentServer{},
	}
	// The pods of a node that has stopped reporting keep their last addresses in the API.
	reports := map[string]bool{}
	for i := range s.registered {
		status := ReadyCondition(&s.registered[i]).Status
		reports[s.registered[i].Name] = status == corev1.ConditionTrue || status == corev1.ConditionFalse
	}
	running := metav1.ListOptions{FieldSelector: "status.phase=Running"}
	err := EachListed(ctx, running, s.client.CoreV1().Pods(metav1.NamespaceAll).List, func(pod *corev1.Pod) {
		book.noteAgent(pod)
		if pod.Spec.HostNetwork || pod.DeletionTimestamp != nil || !reports[pod.Spec.NodeName] || !runsContainer(pod) {
			return
		}
		for _, ip := range pod.Status.PodIPs {
			name := pod.Namespace + "/" + pod.Name
			book.byNode[pod.Spec.NodeName] = append(book.byNode[pod.Spec.NodeName], heldAddress{ip.IP, name})
			book.holders[ip.IP] = append(book.holders[ip.IP], name)
		}
	})
	return book, err
}

// runsContainer is false for a pod that lost its sandbox in a reboot and still shows the old address.
func runsContainer(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

// rangeClashes finds overlapping podCIDRs. It looks up each range under every shorter mask, which takes linear time.
func rangeClashes(nodes []corev1.Node) map[string]outcome {
	owners := map[netip.Prefix][]string{}
	var ranges []netip.Prefix
	for _, object := range nodes {
		for _, text := range object.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				if prefix = prefix.Masked(); owners[prefix] == nil {
					ranges = append(ranges, prefix)
				}
				owners[prefix] = append(owners[prefix], object.Name)
			}
		}
	}
	clashes := map[string]outcome{}
	note := func(own, other netip.Prefix) {
		for _, name := range owners[own] {
			for _, otherNode := range owners[other] {
				if otherNode != name {
					clashes[name] = failed("its podCIDR %s overlaps %s of %s", own, other, otherNode)
					break
				}
			}
		}
	}
	for _, inner := range ranges {
		for bits := range inner.Bits() + 1 {
			if outer := netip.PrefixFrom(inner.Addr(), bits).Masked(); owners[outer] != nil {
				note(inner, outer)
				note(outer, inner)
			}
		}
	}
	return clashes
}

func distinctAddresses(e ends) plan {
	if e.from.object == nil {
		return decide(notChecked("%s", e.from.newPod.blocked.detail))
	}
	book, err := e.addresses()
	if clash := book.clashes[e.from.name]; clash.isSet() {
		return decide(clash)
	}
	if err != nil {
		return decide(podListError(err))
	}
	for _, held := range book.byNode[e.from.name] {
		if holders := book.holders[held.address]; len(holders) > 1 {
			return decide(failed("%s and %s both have %s", holders[0], holders[1], held.address).retryable())
		}
	}
	return decide(passed)
}

func reservations(e ends) plan {
	book, err := e.addresses()
	if err != nil {
		return decide(podListError(err))
	}
	if len(book.byNode[e.from.name]) == 0 {
		return decide(optional("%s runs no pod", e.from.name))
	}
	command := []string{"reserved", k3s.ReservationsDir}
	for _, held := range book.byNode[e.from.name] {
		command = append(command, held.address+"="+held.pod)
	}
	return run(command...)
}

func podListError(err error) outcome {
	if isAPIError(err) {
		return notChecked("%s", describeRefusal("a list of pods", err.Error()))
	}
	return notChecked("pods cannot be listed: %v", err).retryable()
}
