package connection

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func serviceRef(service *corev1.Service) evidence.Ref {
	return evidence.Ref{Kind: "Service", Namespace: service.Namespace, Name: service.Name}
}

// findBackends follows a Service to its endpoints. For a headless Service, frontend is invalid, and hostname may name one pod.
func (p *Path) findBackends(ctx context.Context, service *corev1.Service, frontend netip.Addr, hostname string) error {
	p.destination = destination{service: service, frontend: netip.AddrPortFrom(frontend, uint16(p.Port))}
	port, hop := p.servicePort()
	p.atService = hop
	if hop.Status != evidence.SweepPassed {
		return nil
	}
	pods, err := p.api.pods(ctx, service.Namespace, metav1.ListOptions{})
	if err != nil {
		return err
	}
	page := p.api.client.DiscoveryV1().EndpointSlices(service.Namespace).List
	own := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	endpointSlices, err := list[discoveryv1.EndpointSlice](ctx, "EndpointSlices", own, page)
	if err != nil {
		p.atEndpoints = notChecked("%v", err)
		return ctx.Err()
	}
	p.api.readPolicies(ctx, service.Namespace)
	for _, slice := range endpointSlices {
		p.addBackends(slice, port, hostname, pods)
	}
	p.atEndpoints = p.endpointsHop(pods, hostname)
	p.backends = p.backends[:min(len(p.backends), maxBackends)]
	return nil
}

// servicePort returns nil for a headless Service, because its pods get the connection on the port of --to.
func (p *Path) servicePort() (*corev1.ServicePort, evidence.Hop) {
	ref := serviceRef(p.service)
	if !p.frontend.IsValid() {
		return nil, passed("%s is headless, so its name gives its pods' addresses", ref)
	}
	var offered []string
	for _, port := range p.service.Spec.Ports {
		isNodePort := port.NodePort == p.Port && !p.isClusterIP()
		if matches := port.Port == p.Port || isNodePort; matches && port.Protocol == corev1.ProtocolTCP {
			p.targetPort = port.TargetPort.String()
			return &port, passed("%s serves %s", ref, p.frontend)
		}
		offered = append(offered, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
	}
	return nil, failed([]evidence.Ref{ref}, "%s has no TCP port %d; it has %s", ref, p.Port, cmp.Or(say.List(offered), "none"))
}

func (p *Path) isClusterIP() bool {
	return slices.Contains(p.service.Spec.ClusterIPs, p.frontend.Addr().String())
}

func (p *Path) addBackends(slice discoveryv1.EndpointSlice, port *corev1.ServicePort, hostname string, pods []corev1.Pod) {
	number := p.Port
	if port != nil {
		number = 0
		for _, served := range slice.Ports {
			if served.Port != nil && *cmp.Or(served.Name, new("")) == port.Name {
				number = *served.Port
			}
		}
	}
	family := cmp.Or(p.frontend.Addr(), addressOf(p.source, netip.Addr{}))
	for _, endpoint := range slice.Endpoints {
		address, err := netip.ParseAddr(endpoint.Addresses[0])
		isReady := *cmp.Or(endpoint.Conditions.Ready, new(true))
		isNamed := hostname == "" || *cmp.Or(endpoint.Hostname, new("")) == hostname
		if err != nil || address.Is4() != family.Is4() || !isReady || !isNamed {
			continue
		}
		b := &backend{address: netip.AddrPortFrom(address, uint16(number)), node: p.api.nodeAt(address.String())}
		if target := endpoint.TargetRef; target != nil && target.Kind == "Pod" {
			if at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == target.Name }); at >= 0 {
				b.pod, b.node = &pods[at], pods[at].Spec.NodeName
			}
		}
		p.backends = append(p.backends, b)
	}
}

// endpointsHop also removes the backends that internalTrafficPolicy hides from this pod.
func (p *Path) endpointsHop(pods []corev1.Pod, hostname string) evidence.Hop {
	ref, selector := serviceRef(p.service), labels.Set(p.service.Spec.Selector)
	culprit := []evidence.Ref{ref}
	policy, node := p.service.Spec.InternalTrafficPolicy, p.source.Spec.NodeName
	isLocal := policy != nil && *policy == corev1.ServiceInternalTrafficPolicyLocal && p.isClusterIP()
	if isLocal && len(p.backends) > 0 {
		p.backends = lists.Filter(p.backends, func(b *backend) bool { return b.node == node })
		if len(p.backends) == 0 {
			return failed(culprit, "%s has internalTrafficPolicy Local, and no ready endpoint on %s", ref, node)
		}
	}
	selected := lists.Filter(pods, func(pod corev1.Pod) bool { return selector.AsSelector().Matches(labels.Set(pod.Labels)) })
	switch {
	case len(p.backends) > maxBackends:
		return passed("%d are ready, and the first %d are followed", len(p.backends), maxBackends)
	case len(p.backends) > 0:
		return passed("%d ready: %s", len(p.backends), say.ListUpTo(3, p.backends))
	case hostname != "":
		return failed(culprit, "no ready pod of %s has the hostname %s", ref, hostname)
	case len(selector) == 0:
		return failed(culprit, "%s has no selector, and nothing has given it a ready endpoint", ref)
	case len(selected) == 0:
		return failed(culprit, "the selector %s of %s matches no pod%s", selector, ref, nearestMiss(selector, pods))
	case !slices.ContainsFunc(selected, isReady):
		unready := lists.Map(selected, func(pod corev1.Pod) string { return pod.Name })
		return failed(culprit, "%s selects only pods that are not ready: %s", ref, say.List(unready))
	}
	return failed(culprit, "%s selects ready pods, but has no ready endpoint; the controller manager may be down", ref)
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// nearestMiss names the pod whose labels come closest to the selector.
func nearestMiss(selector labels.Set, pods []corev1.Pod) string {
	words, nearest := "", math.MaxInt
	for _, pod := range pods {
		has := labels.Set{}
		for key := range selector {
			if value, found := pod.Labels[key]; found {
				has[key] = value
			}
		}
		if distance := levenshtein.ComputeDistance(has.String(), selector.String()); len(has) > 0 && distance < nearest {
			words, nearest = fmt.Sprintf("; pod %s has %s", pod.Name, has), distance
		}
	}
	return words
}

// targetPortHop does not fail for an undeclared port, because a pod may listen on it anyway.
func (p *Path) targetPortHop(b *backend) evidence.Hop {
	ref, port := serviceRef(p.service), b.address.Port()
	culprit := []evidence.Ref{ref}
	var declared []int32
	if b.pod != nil {
		for _, own := range declaredPorts(b.pod) {
			declared = append(declared, own.ContainerPort)
		}
	}
	others := lists.Filter(b.listeners, func(listener netip.AddrPort) bool { return !listener.Addr().IsLoopback() })
	isListening := slices.ContainsFunc(b.listeners, func(listener netip.AddrPort) bool { return listener.Port() == port })
	switch {
	case port == 0:
		return failed(culprit, "%s sends to the port named %s, and %s has none of that name", ref, p.targetPort, b)
	case b.attempt.passed() || isListening || slices.Contains(declared, int32(port)):
		return passed("the Service sends to port %d", port)
	case len(others) > 0 && hasPodNetwork(b.pod):
		return failed(culprit, "%s sends to port %d, but %s listens on %s", ref, port, b, portsOf(others))
	case len(declared) > 0:
		return notChecked("%s sends to port %d, but %s declares only %s", ref, port, b, say.List(declared))
	}
	return notChecked("the Service sends to port %d, and its endpoints declare no ports", port)
}

func portsOf(listeners []netip.AddrPort) string {
	ports := lists.Map(listeners, netip.AddrPort.Port)
	slices.Sort(ports)
	return say.List(slices.Compact(ports))
}
