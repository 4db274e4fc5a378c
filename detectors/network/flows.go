package network

import (
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// The sweep's ports, so that a rule about another port is not blamed for its failures.
const sweptTCPPort, sweptUDPPort, ephemeralPort = 8080, 33435, 45000

// flow is traffic of pods that a host's rules must let through.
type flow struct {
	name   string
	packet firewall.Packet
	// tried are the attempts that need it.
	tried evidence.Attempts
	// required flows are reported from the rules alone. A site may forbid the others on purpose.
	required bool
}

func flowsOf(f *rule.Facts, host *evidence.Host, link firewall.Link, tried evidence.Attempts) []flow {
	inbound, outbound := link.Pods(firewall.Inbound), link.Pods(firewall.Outbound)
	local, outward := link.OwnPods(), outbound
	outward.Out = link.Device
	if len(tried.Of(forwardedChecks...)) > 0 {
		inbound.Port, outbound.Port, local.Port = sweptTCPPort, sweptTCPPort, sweptTCPPort
	}
	nodePort := inbound
	nodePort.In, nodePort.From = link.Device, link.PeerAddress
	sentByHost := func(p firewall.Packet) firewall.Packet {
		p.Direction, p.In, p.From = firewall.Outbound, "", outbound.From.Prev()
		return p
	}

	var flows []flow
	add := func(name string, packet firewall.Packet, tried evidence.Attempts) {
		flows = append(flows, flow{name: name, packet: packet, tried: tried})
	}
	if !facts.SingleNode(f.Evidence) {
		toPeer := withPeer(tried, link)
		tcp, udp := toPeer.Of(evidence.SweepPodTraffic), slices.Concat(toPeer.Of(evidence.SweepUDP), tried.Part(evidence.SweepServiceName))
		flows = []flow{
			{name: "packets from pods on other nodes", packet: inbound, tried: tcp, required: true},
			{name: "packets to pods on other nodes", packet: outbound, tried: tcp, required: true},
		}
		add("replies from pods on other nodes", reply(outbound), tcp)
		add("replies to pods on other nodes", reply(inbound), tcp)
		add("UDP from pods on other nodes", anyUDP(inbound), toPeer.Of(evidence.SweepUDP))
		add("UDP to pods on other nodes", anyUDP(outbound), toPeer.Of(evidence.SweepUDP))
		add("DNS queries to pods on other nodes", link.DNS(firewall.Outbound), udp)
		add("connections to its NodePorts", nodePort, toPeer.Of(evidence.SweepNodePort).To(host.Node))
		fromOutside := toPeer.Of(evidence.SweepHostPort, evidence.SweepClientAddress).To(host.Node)
		add("connections from other hosts to its pods", nodePort, fromOutside)
		flows = append(flows, flowsOfClosedPorts(link, toPeer.Of(evidence.SweepPorts).Failed())...)
		toPeersPods := toPeer.Of(evidence.SweepNodeToPod).From(host.Node)
		add("its own packets to pods on other nodes", sentByHost(outbound), toPeersPods)
		add("the replies that pods on other nodes send to it", reply(sentByHost(outbound)), toPeersPods)
	}
	flows = append(flows, flowsOfDNS(f, host, link, tried)...)
	add("packets between its own pods", local, tried.WithinNodes().Of(evidence.SweepPodTraffic))
	toOwnPods := tried.WithinNodes().Of(evidence.SweepNodeToPod)
	add("its own packets to its pods", sentByHost(inbound), toOwnPods)
	add("the replies that its pods send to it", reply(sentByHost(inbound)), toOwnPods)
	if facts.IsServer(f.Node(host.Node)) {
		add("its pods' connections to the API", link.PodToHost(k3s.APIPort), tried.Of(evidence.SweepPodToAPI))
	}
	if facts.IsServer(f.Node(link.Peer)) {
		add("its pods' connections to the API", link.PodToPeer(k3s.APIPort), tried.Of(evidence.SweepPodToAPI))
	}
	// The sweep's outside host is not known here, so both an unknown address and one that no rule would name are followed.
	for _, outward.To = range []netip.Addr{{}, netip.MustParseAddr("203.0.113.1")} {
		add("its pods' packets to hosts outside the cluster", outward, tried.Of(evidence.SweepEgress))
		add("replies to its pods from outside the cluster", reply(outward), tried.Of(evidence.SweepEgress))
	}
	return flows
}

func flowsOfClosedPorts(link firewall.Link, failed evidence.Attempts) []flow {
	var flows []flow
	for _, attempt := range failed {
		packet := link.Pods(firewall.Inbound)
		if attempt.To == link.Peer {
			packet = link.Pods(firewall.Outbound)
		}
		for _, port := range attempt.BlockedPorts() {
			packet.Port, packet.Protocol = port.Number, port.Protocol
			flows = append(flows, flow{name: "pods' packets for port " + port.String(), packet: packet, tried: evidence.Attempts{attempt}})
		}
	}
	return flows
}

// flowsOfDNS go to CoreDNS's own addresses, which a rule may name.
func flowsOfDNS(f *rule.Facts, host *evidence.Host, link firewall.Link, tried evidence.Attempts) []flow {
	var flows []flow
	add := func(from string, query firewall.Packet, to netip.Addr, tried evidence.Attempts) {
		query.To, tried = to, tried.Part(evidence.SweepServiceName)
		flows = append(flows,
			flow{name: "DNS queries from " + from, packet: query, tried: tried},
			flow{name: "CoreDNS's replies to " + from, packet: reply(query), tried: tried})
	}
	for _, server := range podsOfCoreDNS(f) {
		query := link.DNS(firewall.Outbound)
		query.Service = addressOfDNS(f)
		if server.Node == host.Node {
			query.Out = k3s.PodBridge
			add("pods on other nodes", link.DNS(firewall.Inbound), facts.FirstIPv4(server.IPs), triedByNode(f)[link.Peer])
		}
		add("its own pods", query, facts.FirstIPv4(server.IPs), tried)
	}
	return flows
}

var addressOfDNS = rule.Once(func(f *rule.Facts) (address netip.Addr) {
	for _, service := range f.Services {
		if isOneOf(service.Name, "kube-dns", "rke2-coredns-rke2-coredns") {
			address = facts.FirstIPv4(service.ClusterIPs)
		}
	}
	return address
})

func reply(p firewall.Packet) firewall.Packet {
	if p.Direction == firewall.Outbound {
		p.Direction = firewall.Inbound
	}
	p.Service = netip.Addr{}
	p.In, p.Out, p.From, p.To, p.Established = p.Out, p.In, p.To, p.From, true
	p.SourcePort, p.Port = p.Port, ephemeralPort
	return p
}

func anyUDP(p firewall.Packet) firewall.Packet {
	p.Protocol, p.Port = "udp", sweptUDPPort
	return p
}
