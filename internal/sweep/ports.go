package sweep

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostPorts bounds the listeners in a pod. For UDP it is lower, since Linux answers only six datagrams at once for closed ports.
var mostPorts = map[corev1.Protocol]int{corev1.ProtocolTCP: 32, corev1.ProtocolUDP: 4}

// Port is one that pods must be able to use between them.
type Port struct {
	Protocol corev1.Protocol
	Number   int32
}

// findPorts takes those of the options first, and then those on which the most Services have pods.
func (s *Sweep) findPorts(ctx context.Context) error {
	s.ports = map[corev1.Protocol][]string{corev1.ProtocolTCP: {strconv.Itoa(allowedPort)}}
	if !s.wants(evidence.SweepPorts) {
		return nil
	}
	uses := map[Port]int{}
	err := eachListed(ctx, metav1.ListOptions{}, s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List, func(slice *discoveryv1.EndpointSlice) {
		leadsToPods := slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && e.TargetRef.Kind == "Pod" })
		for _, port := range slice.Ports {
			if leadsToPods && port.Port != nil && port.Protocol != nil {
				uses[Port{*port.Protocol, *port.Port}]++
			}
		}
	})
	if answered(err) {
		s.portsUnknown = notChecked("%s", describeRefusal("a list of EndpointSlices", err.Error()))
	} else if err != nil {
		return fmt.Errorf("listing EndpointSlices: %w", err)
	}
	served := slices.SortedFunc(maps.Keys(uses), func(a, b Port) int { return cmp.Or(uses[b]-uses[a], int(a.Number-b.Number)) })
	for _, port := range slices.Concat(s.options.Ports, served) {
		chosen, number := s.ports[port.Protocol], strconv.Itoa(int(port.Number))
		isOwn := port == Port{corev1.ProtocolTCP, PodPort}
		if !isOwn && port.Number > 1 && len(chosen) < mostPorts[port.Protocol] && !slices.Contains(chosen, number) {
			s.ports[port.Protocol] = append(chosen, number)
		}
	}
	return nil
}

func servicePorts(e ends) plan {
	if e.portsUnknown.known() {
		return decide(e.portsUnknown)
	}
	address := e.receiver.Status.PodIP
	return run(append([]string{"ports", urlOf(address, PodPort), address}, e.ports[corev1.ProtocolUDP]...)...)
}
