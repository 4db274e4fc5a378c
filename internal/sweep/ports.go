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

// maxPorts limits the tested ports. The UDP limit is lower, because Linux answers only six datagrams to closed ports at once.
var maxPorts = map[corev1.Protocol]int{corev1.ProtocolTCP: 32, corev1.ProtocolUDP: 4}

// Port is a port that must be open between pods.
type Port struct {
	Protocol corev1.Protocol
	Number   int32
}

// findPorts chooses the ports to test: first those in the options, then those that the most Services use.
func (s *Sweep) findPorts(ctx context.Context) error {
	s.ports = map[corev1.Protocol][]string{corev1.ProtocolTCP: {strconv.Itoa(allowedPort)}}
	if !s.wants(evidence.SweepPorts) {
		return nil
	}
	uses := map[Port]int{}
	list := s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List
	err := EachListed(ctx, metav1.ListOptions{}, list, func(slice *discoveryv1.EndpointSlice) {
		leadsToPods := slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return e.TargetRef != nil && e.TargetRef.Kind == "Pod"
		})
		for _, port := range slice.Ports {
			if leadsToPods && port.Port != nil && port.Protocol != nil {
				uses[Port{*port.Protocol, *port.Port}]++
			}
		}
	})
	if isAPIError(err) {
		s.portsUnknown = notChecked("%s", describeRefusal("a list of EndpointSlices", err.Error()))
	} else if err != nil {
		return fmt.Errorf("listing EndpointSlices: %w", err)
	}
	served := slices.SortedFunc(maps.Keys(uses), func(a, b Port) int { return cmp.Or(uses[b]-uses[a], int(a.Number-b.Number)) })
	for _, port := range slices.Concat(s.options.Ports, served) {
		chosen, number := s.ports[port.Protocol], strconv.Itoa(int(port.Number))
		isOwn := port == Port{corev1.ProtocolTCP, PodPort}
		if !isOwn && port.Number > 1 && len(chosen) < maxPorts[port.Protocol] && !slices.Contains(chosen, number) {
			s.ports[port.Protocol] = append(chosen, number)
		}
	}
	return nil
}

func servicePorts(e ends) plan {
	if e.portsUnknown.isSet() {
		return decide(e.portsUnknown)
	}
	address := e.receiver.Status.PodIP
	return run(append([]string{"ports", urlOf(address, PodPort), address}, e.ports[corev1.ProtocolUDP]...)...)
}
