package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const firewallRule detector.Reason = "firewall-rule"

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
	outward := outbound
	if len(tried.Of(forwardedChecks...)) > 0 {
		inbound.Port, outbound.Port = sweptTCPPort, sweptTCPPort
	}
	local, toServer, toHost, fromHost, nodePort := link.OwnPods(), link.PodToPeer(k3s.APIPort), link.PodToKubelet(), inbound, inbound
	nodePort.In, nodePort.From = link.Device, link.PeerAddress
	local.Port = outbound.Port
	outward.Out = link.Device
	toHost.Port = k3s.APIPort
	fromHost.Path, fromHost.In, fromHost.From = firewall.Output, "", outbound.From.Prev()
	hostToPeer := fromHost
	hostToPeer.Out, hostToPeer.To = outbound.Out, outbound.To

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
		add("its own packets to pods on other nodes", hostToPeer, toPeersPods)
		add("the replies that pods on other nodes send to it", reply(hostToPeer), toPeersPods)
	}
	flows = append(flows, flowsOfDNS(f, host, link, tried)...)
	add("packets between its own pods", local, tried.WithinNodes().Of(evidence.SweepPodTraffic))
	toOwnPods := tried.WithinNodes().Of(evidence.SweepNodeToPod)
	add("its own packets to its pods", fromHost, toOwnPods)
	add("the replies that its pods send to it", reply(fromHost), toOwnPods)
	if own := f.Node(host.Node); own != nil && own.Server {
		add("its pods' connections to the API", toHost, tried.Of(evidence.SweepPodToAPI))
	}
	if peer := f.Node(link.Peer); peer != nil && peer.Server {
		add("its pods' connections to the API", toServer, tried.Of(evidence.SweepPodToAPI))
	}
	// The sweep's outside host is not known here, so both an unknown address and one that no rule would name are followed.
	for _, outward.To = range []netip.Addr{{}, netip.MustParseAddr("203.0.113.1")} {
		add("its pods' packets to hosts outside the cluster", outward, tried.Of(evidence.SweepEgress))
		add("replies to its pods from outside the cluster", reply(outward), tried.Of(evidence.SweepEgress))
	}
	return flows
}

// closedPort matches each port in the detail of the check "ports".
var closedPort = regexp.MustCompile(`(\d+)/(tcp|udp)`)

func flowsOfClosedPorts(link firewall.Link, failed evidence.Attempts) []flow {
	var flows []flow
	for _, attempt := range failed {
		packet := link.Pods(firewall.Inbound)
		if attempt.To == link.Peer {
			packet = link.Pods(firewall.Outbound)
		}
		for _, port := range closedPort.FindAllStringSubmatch(attempt.Detail, -1) {
			packet.Port, _ = strconv.Atoi(port[1])
			packet.Protocol = port[2]
			flows = append(flows, flow{name: "pods' packets for port " + port[0], packet: packet, tried: evidence.Attempts{attempt}})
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
			add("pods on other nodes", link.DNS(firewall.Inbound), firstIPv4(server.IPs), triedByNode(f)[link.Peer])
		}
		add("its own pods", query, firstIPv4(server.IPs), tried)
	}
	return flows
}

var addressOfDNS = rule.Once(func(f *rule.Facts) (address netip.Addr) {
	for _, service := range f.Services {
		if isOneOf(service.Name, "kube-dns", "rke2-coredns-rke2-coredns") {
			address = firstIPv4(service.ClusterIPs)
		}
	}
	return address
})

func firstIPv4(addresses []netip.Addr) netip.Addr {
	return cmp.Or(lists.Filter(addresses, netip.Addr.Is4)...)
}

func reply(p firewall.Packet) firewall.Packet {
	if p.Path == firewall.Output {
		p.Path = firewall.Input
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

// droppingRule leaves other plugins alone: their packets take devices and chains that are not modelled.
func droppingRule(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	if host.Firewall == nil || pluginOf(f) == facts.OtherPlugin || hasChain(host, "cali-", "CILIUM", "WEAVE") {
		return nil
	}
	wall := hostfirewall.Of(f, host)
	policiesAreStale := slices.ContainsFunc(podAddresses(f)[host.Node], wall.Rules.PoliciesOmit)
	var suspected *fault
	for _, link := range wall.Links {
		for _, flow := range flowsOf(f, host, link, tried) {
			fails, mayBeSuspected := flow.tried.AnyFailed(), len(flow.tried) == 0 && flow.required && suspected == nil
			if !fails && !mayBeSuspected {
				continue
			}
			flow.packet.UnknownToPolicies = policiesAreStale && fails
			verdict := wall.Follow(flow.packet)
			switch {
			// A network policy matches real pods' addresses, and these flows use an address that no pod has.
			case verdict.Chain != nil && hasPrefix(verdict.Chain.Name, "KUBE-POD-FW-"):
			case fails && verdict.ExplainsFailure():
				return droppedFlow(flow, verdict)
			// The controller may only be a moment behind a new pod.
			case suspected != nil, flow.packet.UnknownToPolicies && verdict.Idle():
			// Docker and ufw set the policy on any machine, and flannel's rules undo it once the node runs.
			case verdict.Outcome == firewall.Dropped && (verdict.Rule != nil || hasChain(host, "KUBE-", "FLANNEL-")):
				suspected = droppedFlow(flow, verdict)
			}
		}
	}
	return suspected
}

// podAddresses are those of each node's running pods.
var podAddresses = rule.Once(func(f *rule.Facts) map[string][]netip.Addr {
	byNode := map[string][]netip.Addr{}
	for i := range f.Pods {
		pod := &f.Pods[i]
		if address := firstIPv4(pod.IPs); address.IsValid() && pod.Status == "Running" && !pod.HostNetwork {
			byNode[pod.Node] = append(byNode[pod.Node], address)
		}
	}
	return byNode
})

func hasChain(host *evidence.Host, prefixes ...string) bool {
	return host.Firewall != nil && slices.ContainsFunc(host.Firewall.Chains, func(chain evidence.Chain) bool {
		return hasPrefix(chain.Name, prefixes...) ||
			slices.ContainsFunc(chain.Rules, func(r evidence.Rule) bool { return hasPrefix(r.Target, prefixes...) })
	})
}

func droppedFlow(flow flow, drop hostfirewall.Drop) *fault {
	x := &fault{
		attributes: drop.Attributes(), failed: flow.tried.Failed(),
		message: fmt.Sprintf("the firewall of %s drops %s, in %s.", say.Nodes(drop.Host.Node), flow.name, drop.Place()),
		quotes:  []evidence.Quote{drop.Quote()},
		drop:    &drop,
	}
	if len(x.failed) > 0 && drop.Idle() {
		x.failed = nil
		x.doubt = "Its counter is 0, so it did not stop the traffic that failed, unless the counters were reset since."
	}
	return x
}

var acceptPodRange = detector.Fix{
	Summary: "Remove that rule, or accept the pod range before it, and make the same change in whatever loads the rules at boot.",
	Caution: "A rule at the end of the chain has no effect. One at the top may allow traffic that a network policy forbids.",
}
