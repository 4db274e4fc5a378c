package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const ipForward = "net.ipv4.ip_forward"

var forwarding = rule.Detector{
	ID:        forwardDropped,
	Summary:   "A node's firewall, or ip_forward, stops the traffic of its pods.",
	Scenarios: []string{"forward-dropped"},
	Rules:     []rule.Rule{forwardingSaidOff, dropLogged, refusalSeen},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"forwarding-off"}, Find: onEachHost(forwardingOff)},
		{Reasons: []detector.Reason{firewallRule}, From: needFirewall, Context: facts.PluginSigns, Find: onEachHost(droppingRule)},
	},
}

// forwardedChecks are those whose packets a node forwards.
var forwardedChecks = []evidence.SweepCheck{
	evidence.SweepPodTraffic, evidence.SweepUDP, evidence.SweepNewService, evidence.SweepNodePort, evidence.SweepNodeToPod,
	evidence.SweepDNS, evidence.SweepPodToAPI, evidence.SweepEgress,
}

var forwardingSaidOff = rule.Rule{
	Reason: "forwarding-reported-off",
	From:   needFirewall,
	Signs: []evidence.Sign{{ID: "forwarding-off", Phrases: []string{
		ipForward + " = 0", "ip_forward contents are not set to 1", "IPv4 forwarding is disabled",
	}, Details: rule.Details(`(?P<comment>#) ?net\.ipv4`)}},
	Unless: []string{"comment"},
	// If the sysctl itself was read, the check below decides.
	When: func(f *rule.Facts, msg message.Message) bool {
		return !slices.ContainsFunc(f.Hosts, func(h evidence.Host) bool { return h.Node == msg.Node && sysctl(&h, ipForward) != nil })
	},
	Now:      untilPassing(forwardedChecks...),
	Passed:   []rule.Ending{rule.After(evidence.Sign{ID: "forwarding-on", Phrases: []string{ipForward + " = 1"}}, facts.NodeUp)},
	Severity: detector.Warning,
	Says:     "IPv4 forwarding is off on {{nodes}}, so no packet passes between its pods and anything else.",
	Said:     "IPv4 forwarding was off on {{nodes}}",
	Fixes:    []rule.Fix{turnForwardingOn(ipForward)},
}

var dropLogged = rule.Rule{
	Reason: "drop-logged",
	From:   needFirewall,
	Signs: []evidence.Sign{{
		ID:      "pod-packet-logged",
		Phrases: []string{"IN=" + k3s.PodBridge + " OUT=", "IN=flannel", "IN=cali", "IN=vxlan.calico", "IN=tunl0", "IN=lxc", "IN=cilium_"},
		Details: rule.Details(
			`(?i)(?P<dropped>block|reject|drop|denied|deny).*\bIN=`,
			`\bIN=(?P<in>flannel\S*|`+k3s.PodBridge+`|cali|vxlan\.calico|tunl0|lxc|cilium_)`,
			// Firewalls also log late packets of closed connections, and multicast.
			`PROTO=(?P<opening>UDP|ICMP)|RES=\S+ (?:CWR ECE )?(?P<opening>SYN) `,
			`DST=(?P<multicast>22[4-9]\.|23\d\.|255\.|[\d.]+\.255 |ff0)`,
			`(?i)(?P<policy>calico-|by policy|kube-router)`,
		),
	}},
	Require:  []string{"dropped", "opening"},
	Unless:   []string{"multicast", "policy"},
	Now:      untilPassing(forwardedChecks...),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "the firewall of {{nodes}} logs that it drops pods' packets.",
	Said:     "the firewall of {{nodes}} dropped pods' packets",
	Fixes:    []rule.Fix{trustPodRanges},
}

var refusalSeen = rule.Rule{
	Reason: "refusal-seen",
	From:   needFirewall,
	Signs: []evidence.Sign{{
		ID:      "pod-packet-refused",
		Phrases: []string{"unreachable - admin prohibited", "Host Prohibited", "Packet filtered"},
		// tcpdump names the address that was refused, and ping the one that refused.
		Details: rule.Details(`ICMP host (?P<address>[\d.]+) unreachable`, `From (?:\S+ \()?(?P<address>[\d.]+\d)\)?:? icmp_seq`),
	}},
	When:     func(f *rule.Facts, msg message.Message) bool { return isPodAddress(f, msg.Fields["address"]) },
	Now:      untilPassing(forwardedChecks...),
	Passed:   []rule.Ending{rule.After(pingAnswered)},
	Severity: detector.Warning,
	Says:     "a node's firewall rejects packets in the pod network, at {{.address}}.",
	Said:     "a node's firewall rejected packets in the pod network",
	Fixes:    []rule.Fix{trustPodRanges},
}

const trustedSources = "--zone=trusted --add-source=POD_NETWORK --add-source=SERVICE_NETWORK"

var trustPodRanges = rule.Fix{
	Summary: "Make the host's firewall trust the pod and service ranges. Use the command for the firewall that it runs.",
	Commands: []rule.Command{
		// A reload would flush the cluster's rules, so the change is made twice.
		rule.OnHosts("sudo firewall-cmd --permanent " + trustedSources + " && sudo firewall-cmd " + trustedSources),
		rule.OnHosts("sudo ufw allow from POD_NETWORK && sudo ufw route allow from POD_NETWORK"),
		rule.OnHosts("sudo iptables -I FORWARD -s POD_NETWORK -j ACCEPT && sudo iptables -I INPUT -s POD_NETWORK -j ACCEPT"),
	},
	Caution: "Pods can then reach every port of the host. A rule at the top of a chain may allow traffic that a network policy forbids.",
}

// forwardingOff reads each device's own setting, which is the one that the kernel uses. ip_forward sets them all.
func forwardingOff(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	tried = tried.Of(forwardedChecks...)
	// k3s turns forwarding on as it starts, and then writes its CNI config.
	neverStarted := facts.NoCNIConfig(host, "") && sysctl(host, "net.ipv4.conf."+k3s.PodBridge+".forwarding") == nil && len(tried) == 0
	if neverStarted || tried.AllPassed() {
		return nil
	}
	names := []string{k3s.PodBridge, k3s.VXLANDevice, k3s.WireGuardDevice}
	if uplink := uplinkOf(f, host); uplink != nil {
		names = append(names, uplink.Name)
	}
	var off *evidence.HostValue
	seen, key := false, ""
	for _, name := range names {
		if value := sysctl(host, "net.ipv4.conf."+name+".forwarding"); value != nil {
			if seen = true; value.Value == "0" && off == nil {
				off, key = value, "net.ipv4.conf."+strings.ReplaceAll(name, ".", "/")+".forwarding"
			}
		}
	}
	devicesForward := seen && off == nil
	if all := sysctl(host, ipForward); all != nil && all.Value == "0" && !devicesForward {
		off, key = all, ipForward
	}
	if off == nil {
		return nil
	}
	return &fault{
		failed: tried.Failed(), culprit: detector.Culprit{Sysctl: off},
		message: fmt.Sprintf("%s is 0 on %s, so it does not forward its pods' packets.", key, say.Nodes(host.Node)),
		quotes:  []evidence.Quote{say.Quote(off.Source, "%s = 0", key)},
		fixes:   []rule.Fix{turnForwardingOn(key)},
	}
}

func turnForwardingOn(key string) rule.Fix {
	return rule.Fix{
		Summary: "Turn forwarding on, and correct the file that turns it off at boot or when settings are reloaded.",
		Commands: []rule.Command{
			sudo("sysctl", "-w", key+"=1"),
			rule.OnHosts("grep -rs forward /etc/sysctl.conf /etc/sysctl.d /usr/lib/sysctl.d /etc/ufw/sysctl.conf"),
		},
	}
}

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
	fromHost.Direction, fromHost.In, fromHost.From = firewall.Outbound, "", outbound.From.Prev()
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
			case verdict.Chain != nil && facts.HasPrefix(verdict.Chain.Name, "KUBE-POD-FW-"):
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
		return facts.HasPrefix(chain.Name, prefixes...) ||
			slices.ContainsFunc(chain.Rules, func(r evidence.Rule) bool { return facts.HasPrefix(r.Target, prefixes...) })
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
