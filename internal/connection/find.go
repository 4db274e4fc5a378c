package connection

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// ErrNoPod means that the pod of the question has no network to connect from.
var ErrNoPod = errors.New("no running pod")

// Find reads what the API knows of the connection, and writes nothing.
func Find(ctx context.Context, client kubernetes.Interface, q Question) (*Path, error) {
	a, err := readAPI(ctx, client)
	if err != nil {
		return nil, err
	}
	pods, err := a.pods(ctx, q.Namespace, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	p := &Path{Question: q, api: a, untried: "it needs --hosts"}
	if p.source, err = q.findSource(pods); err != nil {
		return nil, err
	}
	a.readPolicies(ctx, q.Namespace)
	if address, err := netip.ParseAddr(q.Host); err == nil {
		return p, p.findDestination(ctx, address.Unmap())
	}
	return p, p.findName(ctx)
}

func (q Question) findSource(pods []corev1.Pod) (*corev1.Pod, error) {
	var alike []string
	for _, pod := range pods {
		switch {
		case pod.Name == q.Pod && pod.Status.PodIP == "":
			return nil, fmt.Errorf("%w: %s/%s has no address yet; k3repro diagnose may say why", ErrNoPod, q.Namespace, q.Pod)
		case pod.Name == q.Pod:
			return &pod, nil
		case strings.HasPrefix(pod.Name, q.Pod):
			alike = append(alike, pod.Name)
		}
	}
	if len(alike) > 0 {
		return nil, fmt.Errorf("%w is named %s/%s; that namespace has %s", ErrNoPod, q.Namespace, q.Pod, say.List(alike))
	}
	return nil, fmt.Errorf("%w is named %s/%s", ErrNoPod, q.Namespace, q.Pod)
}

// findName resolves the name from the API's objects. Try later replaces the result with the answer of the pod's name server.
func (p *Path) findName(ctx context.Context) error {
	if address := p.inHostsFile(); address.IsValid() {
		p.name = passed("the pod's /etc/hosts gives %s", address)
		return p.findDestination(ctx, address)
	}
	service, hostname, isClusterName := p.namedService()
	switch {
	case service == nil && !isClusterName:
		p.name = notChecked("%s is not the name of a Service, and a lookup needs --hosts", p.Host)
		return nil
	case service == nil:
		p.name = failed([]evidence.Ref{podRef(p.source)}, "no Service has the name %s%s", p.Host, p.sameNameHint())
		return nil
	case !p.usesClusterDNS():
		p.name = failed([]evidence.Ref{podRef(p.source)},
			"the pod asks its host's name servers, which do not know Services; give it dnsPolicy ClusterFirstWithHostNet")
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		p.name = notChecked("%s is an alias of %s, and a lookup needs --hosts", serviceRef(service), service.Spec.ExternalName)
	default:
		p.name = passed("it is the name of %s", serviceRef(service))
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	frontend, _ := netip.ParseAddr(service.Spec.ClusterIP) // A headless Service has none.
	return p.findBackends(ctx, service, frontend, hostname)
}

func (p *Path) needsLookup() bool { return p.name.Status != "" && !p.inHostsFile().IsValid() }

func (p *Path) inHostsFile() netip.Addr {
	aliases := append(slices.Clone(p.source.Spec.HostAliases), corev1.HostAlias{IP: "127.0.0.1", Hostnames: []string{"localhost"}})
	for _, alias := range aliases {
		if address, err := netip.ParseAddr(alias.IP); err == nil && slices.Contains(alias.Hostnames, p.Host) {
			return address
		}
	}
	return netip.Addr{}
}

func (p *Path) usesClusterDNS() bool {
	policy := p.source.Spec.DNSPolicy
	fallsBackToHost := policy == corev1.DNSClusterFirst && p.source.Spec.HostNetwork
	return policy != corev1.DNSDefault && !fallsBackToHost
}

// namedService reads [HOSTNAME.]SERVICE[.NAMESPACE[.svc...]] in the order of a pod's search domains.
// isClusterName is true for a name that can only belong to a Service.
func (p *Path) namedService() (service *corev1.Service, hostname string, isClusterName bool) {
	parts := strings.Split(strings.TrimSuffix(p.Host, "."), ".")
	readings := [][]string{append(slices.Clone(parts), p.Namespace), parts}
	if at := slices.Index(parts, "svc"); at >= 2 {
		// Any other domain may be the cluster's own, or a company's.
		domain := strings.Join(parts[at+1:], ".")
		readings, isClusterName = [][]string{parts[:at]}, domain == "" || domain == "cluster.local"
	}
	for _, reading := range readings {
		last := len(reading) - 1
		for _, found := range p.api.services {
			// Only a headless Service has names for its pods.
			fits := last == 1 || (last == 2 && found.Spec.ClusterIP == corev1.ClusterIPNone)
			if fits && found.Namespace == reading[last] && found.Name == reading[last-1] {
				return &found, strings.Join(reading[:last-1], ""), true
			}
		}
	}
	return nil, "", isClusterName
}

// sameNameHint names the Services of the same name in other namespaces.
func (p *Path) sameNameHint() string {
	first, _, _ := strings.Cut(p.Host, ".")
	var names []string
	for _, service := range p.api.services {
		if service.Name == first {
			names = append(names, service.Name+"."+service.Namespace)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "; the cluster has " + say.List(names)
}

// findDestination finds the owner of an address: a Service, a pod, a node, or nothing in the cluster.
func (p *Path) findDestination(ctx context.Context, address netip.Addr) error {
	text, node := address.String(), p.api.nodeAt(address.String())
	for _, service := range p.api.services {
		hasAddress := func(in corev1.LoadBalancerIngress) bool { return in.IP == text }
		isBalancer := slices.ContainsFunc(service.Status.LoadBalancer.Ingress, hasAddress)
		isExposed := isBalancer || slices.Contains(service.Spec.ExternalIPs, text)
		serves := slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			isExposedPort, isNodePort := isExposed && port.Port == p.Port, node != "" && port.NodePort == p.Port
			return isExposedPort || isNodePort
		})
		if serves || slices.Contains(service.Spec.ClusterIPs, text) {
			return p.findBackends(ctx, &service, address, "")
		}
	}
	target := &backend{address: netip.AddrPortFrom(address, uint16(p.Port)), node: node}
	p.destination = destination{backends: []*backend{target}}
	if address.IsLoopback() {
		target.pod, target.node = p.source, p.source.Spec.NodeName
		return nil
	}
	options := metav1.ListOptions{FieldSelector: "status.podIP=" + text}
	if node != "" {
		options.FieldSelector = "spec.nodeName=" + node
	}
	pods, err := p.api.pods(ctx, "", options)
	for _, pod := range pods {
		published := lists.Filter(declaredPorts(&pod), func(port corev1.ContainerPort) bool { return port.HostPort == p.Port })
		switch {
		case node != "" && len(published) > 0:
			// The node forwards a hostPort to the pod, as a Service does.
			p.frontend = target.address
			target.address = netip.AddrPortFrom(addressOf(&pod, address), uint16(published[0].ContainerPort))
		case node != "" || pod.Status.PodIP != text:
			continue
		}
		target.pod, target.node = &pod, pod.Spec.NodeName
		p.api.readPolicies(ctx, pod.Namespace)
		break
	}
	return err
}
