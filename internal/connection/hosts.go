package connection

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// firstPacketLength is that of a TCP connection's SYN.
const firstPacketLength = 60

// unreadHost says why a host's state cannot be used. It returns "" if it can.
func (p *Path) unreadHost(ev *evidence.Evidence, node string, capture evidence.Capture, b *backend) string {
	switch host := facts.Hosts(ev)[node]; {
	case len(ev.Sweep) == 0:
		return "it needs --hosts"
	case len(evidence.Attempts(ev.Sweep).From(node)) == 0:
		return "this check did not visit " + node + "; try --to " + b.address.String()
	case host == nil || !slices.Contains(host.Captured, capture):
		return "the " + string(capture) + " of " + node + " could not be read"
	case b.address.Addr().Is6():
		return "IPv6 routes and rules are not read"
	}
	return ""
}

// routeHop judges the tunnel by the results of the check's own pods, to which no policy applies.
func (p *Path) routeHop(ev *evidence.Evidence, b *backend) evidence.Hop {
	node := p.source.Spec.NodeName
	if b.node == node {
		return passed("both ends are on %s", node)
	}
	if b.attempt.passed() {
		return passed("packets get from %s to %s and back", node, cmp.Or(b.node, b.String()))
	}
	if why := p.unreadHost(ev, node, evidence.CaptureRoutes, b); why != "" {
		return notChecked("%s", why)
	}
	to := b.address.Addr()
	route := facts.RouteBetween(facts.Hosts(ev)[node], addressOf(p.source, to), to)
	if route == nil {
		return failed(say.NodeRefs(node), "%s has no route to %s", node, to)
	}
	if route.Type != "" {
		hop := failed(say.NodeRefs(node), "%s refuses packets for %s by a %s route", node, to, route.Type)
		hop.Rule = say.Quote(route.Source, "%s %s", route.Type, cmp.Or(route.Destination, netip.PrefixFrom(netip.IPv4Unspecified(), 0)))
		return hop
	}
	if !hasPodNetwork(b.pod) {
		return passed("%s sends it through %s", node, route.Device)
	}
	between := evidence.SweepAttempt{Check: evidence.SweepPodTraffic, From: node, To: b.node}
	at := slices.IndexFunc(ev.Sweep, func(r evidence.SweepResult) bool { return r.SweepAttempt == between })
	switch {
	case at < 0:
		return notChecked("this check did not visit %s; try --to %s", b.node, b.address)
	case ev.Sweep[at].Status == evidence.SweepFailed:
		return failed(nil, "%s sends it through %s, and the check's own pods cannot reach %s either: %s",
			node, route.Device, b.node, ev.Sweep[at].Detail)
	case ev.Sweep[at].Status == evidence.SweepNotChecked:
		return notChecked("%s", ev.Sweep[at].Detail)
	}
	return passed("%s sends it through %s, and the check's own pods reach %s", node, route.Device, b.node)
}

func (p *Path) firewallHop(ev *evidence.Evidence, b *backend, isSender bool) evidence.Hop {
	node := p.source.Spec.NodeName
	if !isSender {
		if b.node == "" || b.node == node {
			return evidence.Hop{}
		}
		node = b.node
	}
	mayDropServiceTraffic := isSender && p.atFrontend.failed()
	if b.attempt.passed() && !mayDropServiceTraffic {
		return passed("%s lets it through", node)
	}
	if why := p.unreadHost(ev, node, evidence.CaptureIPTables, b); why != "" {
		if len(ev.Sweep) == 0 && !isSender {
			return evidence.Hop{} // The sender's hop has said so.
		}
		return notChecked("%s", why)
	}
	host := facts.Hosts(ev)[node]
	rules, hop := firewall.Of(host), passed("no rule on %s drops it", node)
	for _, packet := range p.packetsOn(ev, host, b) {
		what := "it"
		if packet.Protocol == "udp" {
			what = "the tunnel's packets"
		}
		verdict := rules.Evaluate(packet)
		// A rule that may or may not match is blamed only for a time-out. A refusal could also come from the other end.
		canBeBlamed := verdict.Outcome == firewall.Dropped || evidence.TimedOut(b.attempt.detail)
		switch {
		case verdict.Chain == nil:
		case isPolicyChain(verdict.Chain) && p.policiesRefuse(b):
			hop = passed("only the rules of the NetworkPolicy on %s drop it", node)
		case verdict.ExplainsFailure() && canBeBlamed:
			hop = failed(say.NodeRefs(node), "%s drops %s in %s", node, what, verdict.Place())
			hop.Rule = verdict.Quote()
			return hop
		case verdict.Outcome == firewall.Dropped || !verdict.Idle():
			hop = notChecked("%s may drop %s in %s", node, what, verdict.Place())
			hop.Rule = verdict.Quote()
		}
	}
	return hop
}

// isPolicyChain recognises the chains that k3s's network policy controller makes for each pod.
func isPolicyChain(chain *evidence.Chain) bool { return strings.HasPrefix(chain.Name, "KUBE-POD-FW-") }

func (p *Path) policiesRefuse(b *backend) bool {
	return p.egressHop(b).Status == evidence.SweepFailed || p.ingressHop(b).Status == evidence.SweepFailed
}

// packetsOn returns the connection's first packet as one of its hosts sees it, and the tunnel's packets both ways.
func (p *Path) packetsOn(ev *evidence.Evidence, host *evidence.Host, b *backend) []firewall.Packet {
	sender, nodes := p.source.Spec.NodeName, ev.NodesByName()
	from, to := addressOf(p.source, b.address.Addr()), b.address.Addr()
	isBetweenPods := hasPodNetwork(p.source) && hasPodNetwork(b.pod)
	if p.isSource(b) {
		return nil
	}
	if host.Node != sender && !hasPodNetwork(b.pod) {
		from = firewall.UnderlayAddress(nodes[sender]) // Traffic that leaves the pod network is masqueraded.
	}
	deviceToward := func(address netip.Addr) string {
		if route := facts.RouteBetween(host, netip.Addr{}, address); route != nil {
			return route.Device
		}
		return ""
	}
	packet := firewall.Packet{
		Direction: firewall.Forwarded, In: deviceToward(from), Out: deviceToward(to), From: from, To: to,
		Protocol: "tcp", Port: int(b.address.Port()), Length: firstPacketLength,
	}
	switch {
	case host.Node == sender && !hasPodNetwork(p.source):
		packet.Direction, packet.In = firewall.Outbound, ""
	case host.Node == b.node && !hasPodNetwork(b.pod):
		packet.Direction, packet.Out = firewall.Inbound, ""
	}
	peer := sender
	if host.Node == sender {
		packet.Service, peer = p.frontend.Addr(), b.node
	}
	packets := []firewall.Packet{packet}
	for _, link := range firewall.Links(ev, host) {
		if isBetweenPods && link.Peer == peer && slices.Contains([]string{packet.In, packet.Out}, k3s.VXLANDevice) {
			packets = append(packets, link.VXLAN(firewall.Outbound), link.VXLAN(firewall.Inbound))
		}
	}
	return packets
}
