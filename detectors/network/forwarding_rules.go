package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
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
	tried attempts
	// vital flows are reported from the rules alone. A site may forbid the others on purpose.
	vital bool
}

func flowsOf(f *rule.Facts, host *evidence.Host, link firewall.Link, tried attempts) []flow {
	inbound, outbound := link.Pods(firewall.Inbound), link.Pods(firewall.Outbound)
	outward := outbound
	if len(tried.of(forwardedChecks...)) > 0 {
		inbound.Port, outbound.Port = sweptTCPPort, sweptTCPPort
	}
	local, toServer, toHost, fromHost, nodePort := outbound, outbound, link.PodToKubelet(), inbound, inbound
	nodePort.In, nodePort.From = link.Device, link.PeerAddress
	local.Out, local.To = podBridge, outbound.From.Prev()
	outward.Out = link.Device
	toServer.Out, toServer.To, toServer.Port = link.Device, link.PeerAddress, firewall.APIPort
	toHost.Port = firewall.APIPort
	fromHost.Path, fromHost.In, fromHost.From = firewall.Output, "", outbound.From.Prev()
	hostToPeer := fromHost
	hostToPeer.Out, hostToPeer.To = outbound.Out, outbound.To

	var flows []flow
	add := func(name string, packet firewall.Packet, tried attempts, vital bool) {
		flows = append(flows, flow{name, packet, tried, vital})
	}
	if !isAlone(f) {
		withPeer := tried.acrossNodes().at(link.Peer)
		tcp, udp := withPeer.of(evidence.SweepPodTraffic), slices.Concat(withPeer.of(evidence.SweepUDP), tried.part(evidence.SweepServiceName))
		add("packets from pods on other nodes", inbound, tcp, true)
		add("packets to pods on other nodes", outbound, tcp, true)
		add("replies from pods on other nodes", reply(outbound), tcp, false)
		add("replies to pods on other nodes", reply(inbound), tcp, false)
		add("UDP from pods on other nodes", anyUDP(inbound), withPeer.of(evidence.SweepUDP), false)
		add("UDP to pods on other nodes", anyUDP(outbound), withPeer.of(evidence.SweepUDP), false)
		add("DNS queries to pods on other nodes", link.DNS(firewall.Outbound), udp, false)
		toOwnPorts := withPeer.of(evidence.SweepNodePort).where(func(r evidence.SweepResult) bool { return r.To == host.Node })
		add("connections to its NodePorts", nodePort, toOwnPorts, false)
		toPeersPods := withPeer.of(evidence.SweepNodeToPod).where(func(r evidence.SweepResult) bool { return r.From == host.Node })
		add("its own packets to pods on other nodes", hostToPeer, toPeersPods, false)
		add("the replies that pods on other nodes send to it", reply(hostToPeer), toPeersPods, false)
	}
	flows = append(flows, flowsOfDNS(f, host, link, tried)...)
	add("packets between its own pods", local, tried.withinNodes().of(evidence.SweepPodTraffic), false)
	toOwnPods := tried.withinNodes().of(evidence.SweepNodeToPod)
	add("its own packets to its pods", fromHost, toOwnPods, false)
	add("the replies that its pods send to it", reply(fromHost), toOwnPods, false)
	if own := f.Node(host.Node); own != nil && own.Server {
		add("its pods' connections to the API", toHost, tried.of(evidence.SweepPodToAPI), false)
	}
	if peer := f.Node(link.Peer); peer != nil && peer.Server {
		add("its pods' connections to the API", toServer, tried.of(evidence.SweepPodToAPI), false)
	}
	// The sweep's outside host is not known here, so both an unknown address and one that no rule would name are followed.
	for _, outward.To = range []netip.Addr{{}, netip.MustParseAddr("203.0.113.1")} {
		add("its pods' packets to hosts outside the cluster", outward, tried.of(evidence.SweepEgress), false)
		add("replies to its pods from outside the cluster", reply(outward), tried.of(evidence.SweepEgress), false)
	}
	return flows
}

// flowsOfDNS go to CoreDNS's own addresses, which a rule may name.
func flowsOfDNS(f *rule.Facts, host *evidence.Host, link firewall.Link, tried attempts) []flow {
	var flows []flow
	add := func(from string, query firewall.Packet, to netip.Addr, tried attempts) {
		query.To, tried = to, tried.part(evidence.SweepServiceName)
		flows = append(flows,
			flow{name: "DNS queries from " + from, packet: query, tried: tried},
			flow{name: "CoreDNS's replies to " + from, packet: reply(query), tried: tried})
	}
	dns := addressesOfDNS(f)
	for _, server := range dns.pods {
		query := link.DNS(firewall.Outbound)
		query.Service = dns.service
		if server.node == host.Node {
			query.Out = podBridge
			add("pods on other nodes", link.DNS(firewall.Inbound), server.address, triedByNode(f)[link.Peer])
		}
		add("its own pods", query, server.address, tried)
	}
	return flows
}

type dnsPod struct {
	node    string
	address netip.Addr
}

type dnsAddresses struct {
	service netip.Addr
	pods    []dnsPod
}

var addressesOfDNS = rule.Once(func(f *rule.Facts) dnsAddresses {
	var dns dnsAddresses
	for _, service := range f.Services {
		if isOneOf(service.Name, "kube-dns", "rke2-coredns-rke2-coredns") {
			dns.service = firstIPv4(service.ClusterIPs)
		}
	}
	for i := range f.Pods {
		if pod := &f.Pods[i]; isCoreDNS(*pod) && !strings.Contains(pod.Name, "autoscaler") {
			dns.pods = append(dns.pods, dnsPod{pod.Node, firstIPv4(pod.IPs)})
		}
	}
	return dns
})

func firstIPv4(addresses []netip.Addr) netip.Addr {
	if at := slices.IndexFunc(addresses, netip.Addr.Is4); at >= 0 {
		return addresses[at]
	}
	return netip.Addr{}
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

// droppingRules leaves other plugins alone: their packets take devices and chains that are not modelled.
func droppingRules(f *rule.Facts) []detector.Finding {
	if !slices.ContainsFunc(f.Hosts, func(h evidence.Host) bool { return h.Firewall != nil }) || facts.PluginOf(f.Evidence) == facts.OtherPlugin {
		return nil
	}
	return report(f, faultsOfHosts(f, droppingRule))
}

func droppingRule(f *rule.Facts, host *evidence.Host, tried attempts) []fault {
	if host.Firewall == nil || hasChain(host, "cali-", "CILIUM", "WEAVE") {
		return nil
	}
	rules := firewall.Of(host)
	policiesAreStale := slices.ContainsFunc(podAddresses(f)[host.Node], rules.PoliciesOmit)
	var suspected []fault
	for _, link := range firewall.Links(f.Evidence, host) {
		for _, flow := range flowsOf(f, host, link, tried) {
			state := flow.tried.state()
			if state == rule.Gone || state == rule.Unknown && (!flow.vital || len(suspected) > 0) {
				continue
			}
			flow.packet.UnknownToPolicies = policiesAreStale && state == rule.Holds
			verdict := rules.Evaluate(flow.packet)
			switch {
			// A network policy goes by real pods' addresses, and a flow's sender is not one.
			case verdict.Chain != nil && hasPrefix(verdict.Chain.Name, "KUBE-POD-FW-"):
			case state == rule.Holds && drops(verdict):
				return []fault{droppedFlow(f, host, flow, verdict)}
			// The controller may only be a moment behind a new pod.
			case len(suspected) > 0, flow.packet.UnknownToPolicies && verdict.Idle():
			// Docker and ufw set the policy on any machine, and flannel's rules undo it once the node runs.
			case verdict.Outcome == firewall.Dropped && (verdict.Rule != nil || hasChain(host, "KUBE-", "FLANNEL-")):
				suspected = []fault{droppedFlow(f, host, flow, verdict)}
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

// drops is for traffic that is known to fail. A rule whose counter is 0 did not stop it. A rule that only may match
// will do, if it has counted packets and is neither a network policy's nor the end of a list of exceptions.
func drops(v firewall.Verdict) bool {
	mayMatch := v.Outcome == firewall.Unknown && v.Chain != nil && !v.AllowList && !hasPrefix(v.Chain.Name, "KUBE-")
	return v.Outcome == firewall.Dropped && !v.Idle() || mayMatch && v.Counted()
}

func hasChain(host *evidence.Host, prefixes ...string) bool {
	return host.Firewall != nil && slices.ContainsFunc(host.Firewall.Chains, func(chain evidence.Chain) bool {
		return hasPrefix(chain.Name, prefixes...) ||
			slices.ContainsFunc(chain.Rules, func(r evidence.Rule) bool { return hasPrefix(r.Target, prefixes...) })
	})
}

func droppedFlow(f *rule.Facts, host *evidence.Host, flow flow, verdict firewall.Verdict) fault {
	var pods netip.Prefix
	if pools := rangesOf(f).Pools; len(pools) > 0 && pools[0].Range.Addr().Is4() {
		pods = pools[0].Range
	}
	fixes := []rule.Fix{{
		Summary: "Remove that rule, or accept the pod range before it, and make the same change in whatever loads the rules at boot.",
		Caution: "A rule that is appended comes too late. One at the top of the chain may pass what a network policy would stop.",
	}}
	for _, command := range verdict.OpeningForPods(pods) {
		fixes[0].Commands = append(fixes[0].Commands, verbatim(command))
	}
	if hasChain(host, "ufw-", "filter_FORWARD", "FORWARD_direct") {
		fixes = append(fixes, trustPodRanges)
	}
	x := fault{
		node: host.Node, reason: firewallRule, attributes: verdict.Attributes(), failed: flow.tried.failed(),
		message: fmt.Sprintf("the firewall of %s drops %s, in %s.", say.Nodes(host.Node), flow.name, verdict.Place()),
		quotes:  []evidence.Quote{verdict.Quote()},
		culprit: verdict.Culprit(host),
		fixes:   fixes,
	}
	if len(x.failed) > 0 && verdict.Idle() {
		x.failed = nil
		x.doubt = "Its counter is 0, so it did not stop the traffic that failed, unless the counters were reset since."
	}
	if verdict.Chain.Name == "ts-input" && tailscaleRange.Overlaps(pods) {
		x.details = []string{fmt.Sprintf("The rule is Tailscale's. It drops packets from %s that do not come through tailscale0, "+
			"and the pod range, %s, overlaps that range.", tailscaleRange, pods)}
		x.fixes = []rule.Fix{acceptBeforeTailscale(fixes[0].Commands), leaveTailscaleRange}
	}
	return x
}

var tailscaleRange = netip.MustParsePrefix("100.64.0.0/10")

func acceptBeforeTailscale(commands []rule.Command) rule.Fix {
	return rule.Fix{
		Summary: "For now, accept the pod range before Tailscale's rule.", Commands: commands,
		Caution: "This lasts only until tailscaled restarts. It also accepts packets from tailnet devices whose addresses are in the pod range.",
	}
}

var leaveTailscaleRange = rule.Fix{
	Summary: "For good, use a pod range outside 100.64.0.0/10, which takes a new cluster. " +
		"Or give these machines the node attribute `disable-linux-cgnat-drop-rule` in the tailnet's policy.",
	Caution: "That rule stops packets that pretend to come from the tailnet. Without it, turn on reverse path filtering.",
}
