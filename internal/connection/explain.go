package connection

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/k3repro/k3repro/internal/analysis/netpolicy"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// maxAlike limits the hops of one kind, in case many endpoints fail.
const maxAlike = 3

// Explain judges each hop. The evidence holds the sweep and the hosts' captures, if there are any.
// Observations override analysis: no hop fails for an endpoint that accepted the connection.
func (p *Path) Explain(ev *evidence.Evidence) *evidence.Connection {
	c := &evidence.Connection{From: podRef(p.source), Node: p.source.Spec.NodeName, To: net.JoinHostPort(p.Host, fmt.Sprint(p.Port))}
	add := func(kind evidence.HopKind, hops ...evidence.Hop) {
		for _, hop := range hops {
			if hop.Status != "" {
				hop.Kind = kind
				c.Hops = append(c.Hops, hop)
			}
		}
	}
	add(evidence.HopName, p.nameHop())
	add(evidence.HopService, p.atService)
	add(evidence.HopEndpoints, p.atEndpoints)
	if p.targetPort != "" {
		add(evidence.HopTargetPort, p.forBackends(p.targetPortHop)...)
	}
	// The other hops need a port.
	p.backends = slices.DeleteFunc(p.backends, func(b *backend) bool { return b.address.Port() == 0 })
	add(evidence.HopEgressPolicy, p.forBackends(p.egressHop)...)
	add(evidence.HopIngressPolicy, p.forBackends(p.ingressHop)...)
	add(evidence.HopRoute, p.forBackends(func(b *backend) evidence.Hop { return p.routeHop(ev, b) })...)
	for _, isSender := range []bool{true, false} {
		add(evidence.HopFirewall, p.forBackends(func(b *backend) evidence.Hop { return p.firewallHop(ev, b, isSender) })...)
	}
	add(evidence.HopListener, p.forBackends(p.listenerHop)...)
	add(evidence.HopConnection, p.connectionHop(c.Stop() != nil))
	return c
}

// forBackends judges one hop for each backend, and returns the results with the worst status.
// judge returns the zero Hop for a backend to which the hop does not apply.
func (p *Path) forBackends(judge func(*backend) evidence.Hop) []evidence.Hop {
	for _, status := range []evidence.SweepStatus{evidence.SweepFailed, evidence.SweepNotChecked, evidence.SweepPassed} {
		var hops []evidence.Hop
		for _, b := range p.backends {
			hop := judge(b)
			isNew := !slices.ContainsFunc(hops, func(other evidence.Hop) bool { return other.Detail == hop.Detail })
			if hop.Status == status && isNew && len(hops) < maxAlike {
				hops = append(hops, hop)
			}
		}
		if len(hops) > 0 {
			return hops
		}
	}
	return nil
}

// nameHop blames a NetworkPolicy that blocks the pod's DNS queries, unless a lookup got an answer.
func (p *Path) nameHop() evidence.Hop {
	server := p.api.nameServer
	isAnswered := p.name.Status == evidence.SweepFailed && !evidence.TimedOut(p.name.Detail)
	if !p.needsLookup() || p.isResolved || isAnswered || server == nil || !p.usesClusterDNS() {
		return p.name
	}
	query := p.flowTo(server, netip.AddrPortFrom(addressOf(server, netip.Addr{}), 53))
	query.Protocol = corev1.ProtocolUDP
	for _, side := range []networkingv1.PolicyType{egress, ingress} {
		if hop := p.policyHop(side, query, false); hop.Status == evidence.SweepFailed {
			return failed(hop.Objects, "the pod cannot ask the cluster's DNS: %s", hop.Detail)
		}
	}
	return p.name
}

const egress, ingress = networkingv1.PolicyTypeEgress, networkingv1.PolicyTypeIngress

func describeEnd(end netpolicy.End) string {
	if end.Namespace == "" {
		return end.Address.String()
	}
	var labels []string
	for key, value := range end.Labels {
		// Nobody selects by the labels that controllers add.
		if !strings.HasSuffix(key, "-hash") && key != "pod-template-generation" {
			labels = append(labels, key+"="+value)
		}
	}
	return "a pod in " + end.Namespace + " with " + cmp.Or(say.List(say.Names(labels)), "no labels")
}

func (p *Path) flowTo(pod *corev1.Pod, address netip.AddrPort) netpolicy.Flow {
	end := func(pod *corev1.Pod, address netip.Addr) netpolicy.End {
		if !hasPodNetwork(pod) {
			return netpolicy.End{Address: address}
		}
		return netpolicy.End{
			Namespace: pod.Namespace, NamespaceLabels: p.api.namespaces[pod.Namespace].Labels, Labels: pod.Labels,
			Address: address, Ports: declaredPorts(pod),
		}
	}
	return netpolicy.Flow{
		From: end(p.source, addressOf(p.source, address.Addr())), To: end(pod, address.Addr()),
		Protocol: corev1.ProtocolTCP, Port: int32(address.Port()),
	}
}

func (p *Path) egressHop(b *backend) evidence.Hop {
	if p.isSource(b) {
		return evidence.Hop{}
	}
	return p.policyHop(egress, p.flowTo(b.pod, b.address), b.attempt.passed())
}

func (p *Path) ingressHop(b *backend) evidence.Hop {
	// Policies never block traffic from a pod to itself, or from a node to its own pods.
	isFromOwnNode := p.source.Spec.HostNetwork && b.node == p.source.Spec.NodeName
	if !hasPodNetwork(b.pod) || p.isSource(b) || isFromOwnNode {
		return evidence.Hop{}
	}
	return p.policyHop(ingress, p.flowTo(b.pod, b.address), b.attempt.passed())
}

func (p *Path) isSource(b *backend) bool { return b.pod != nil && podRef(b.pod) == podRef(p.source) }

func (p *Path) policyHop(side networkingv1.PolicyType, flow netpolicy.Flow, gotThrough bool) evidence.Hop {
	judge, namespace, limit, peer := netpolicy.Egress, flow.From.Namespace, "what the pod sends", "to "+describeEnd(flow.To)
	if side == ingress {
		judge, namespace, limit, peer = netpolicy.Ingress, flow.To.Namespace, "what the receiver accepts", "from "+describeEnd(flow.From)
	}
	verdict, unread := judge(p.api.policies[namespace], flow), p.api.unreadPolicies[namespace]
	var refs []evidence.Ref
	for _, name := range verdict.Policies {
		refs = append(refs, evidence.Ref{Kind: "NetworkPolicy", Namespace: namespace, Name: name})
	}
	switch {
	case unread != nil:
		return notChecked("%v", unread)
	case len(refs) == 0:
		return passed("no NetworkPolicy limits %s", limit)
	case p.api.namespaces == nil:
		return notChecked("%s may limit %s, and the namespaces' labels cannot be read", say.List(refs), limit)
	case verdict.Allowed:
		return passed("%s allows it", refs[0])
	case gotThrough:
		return passed("%s should refuse it, but it gets through; check that a controller enforces policies", say.List(refs))
	}
	return failed(refs, "%s %s %s, and no rule allows %s port %d %s",
		say.List(refs), say.Agree(len(refs), "limits", "limit"), limit, flow.Protocol, flow.Port, peer)
}

func (p *Path) listenerHop(b *backend) evidence.Hop {
	port := b.address.Port()
	onPort := lists.Filter(b.listeners, func(listener netip.AddrPort) bool { return listener.Port() == port })
	// A socket on :: also accepts IPv4, but one on 0.0.0.0 does not accept IPv6.
	accepts := func(listener netip.AddrPort) bool {
		if at := listener.Addr(); at.IsUnspecified() {
			return at.Is6() || b.address.Addr().Is4()
		}
		return listener.Addr() == b.address.Addr()
	}
	culprit := say.NodeRefs(b.node)
	if b.pod != nil {
		culprit = []evidence.Ref{podRef(b.pod)}
	}
	switch {
	case b.answeredByMesh() != "":
		return notChecked("%s", b.answeredByMesh())
	case b.attempt.passed() || slices.ContainsFunc(onPort, accepts):
		return passed("a program listens on port %d", port)
	case b.node == "":
		return notChecked("no pod or node has the address %s", b)
	case b.listeners == nil && b.attempt.failed():
		why := cmp.Or(b.unread, "too many endpoints fail, so this one was not examined")
		return notChecked("%s; try --to %s", why, b.address)
	case b.listeners == nil:
		return notChecked("%s", p.untried)
	case len(onPort) > 0:
		return failed(culprit, "%s listens only on %s, not on its address %s", b, say.List(onPort), b.address.Addr())
	case len(b.listeners) > 0 && hasPodNetwork(b.pod):
		return failed(culprit, "nothing in %s listens on port %d; it listens on %s", b, port, portsOf(b.listeners))
	}
	return failed(culprit, "nothing on %s listens on port %d", b, port)
}

// connectionHop passes only if the name, the Service's address and each endpoint that was followed all work.
func (p *Path) connectionHop(isExplained bool) evidence.Hop {
	var broken []*backend
	reached, retried, byMesh := 0, p.atFrontend.detail, ""
	for _, b := range p.backends {
		byMesh = cmp.Or(byMesh, b.answeredByMesh())
		if b.attempt.failed() {
			broken = append(broken, b)
		} else if b.attempt.passed() {
			reached, retried = reached+1, cmp.Or(retried, b.attempt.detail)
		}
	}
	reachedDirectly := reached > 0 && !p.frontend.IsValid()
	unexplained := ""
	if !isExplained {
		unexplained = "; no hop explains that. Calico and Cilium policies, and devices outside the nodes, are not checked"
	}
	switch {
	case len(broken) > 0 && reached > 0:
		return failed(nil, "%d of %d endpoints accept it, but not %s: %s%s",
			reached, len(p.backends), say.List(broken), broken[0].attempt.detail, unexplained)
	case p.atFrontend.failed() && reached > 0 && !isExplained:
		return failed(nil, "the endpoints accept it, but %s does not: %s; look at kube-proxy's rules on %s",
			p.frontend, p.atFrontend.detail, p.source.Spec.NodeName)
	case p.atFrontend.failed():
		return failed(nil, "%s: %s%s", p.frontend, p.atFrontend.detail, unexplained)
	case len(broken) > 0:
		return failed(nil, "%s: %s%s", broken[0].address, broken[0].attempt.detail, unexplained)
	case !p.atFrontend.passed() && !reachedDirectly:
		return notChecked("%s", p.untried)
	case p.needsLookup() && !p.isResolved:
		return notChecked("the address accepts it, but the pod did not get that address from its name server")
	case byMesh != "":
		return notChecked("%s", byMesh)
	case retried != "":
		return passed("it opens, but %s", retried)
	}
	return passed("it opens")
}
