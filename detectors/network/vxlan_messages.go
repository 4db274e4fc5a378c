package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var vxlanPort = fmt.Sprint("UDP ", k3s.VXLANPort)

var (
	loggedDrop = evidence.Sign{
		ID:      "vxlan-packet-logged",
		Phrases: []string{"DPT=8472"},
		Details: rule.Details(
			`(?i)(?P<dropped>block|reject|drop|denied|deny).*\bIN=`,
			`IN=(?P<in>\S*) OUT=`,
			`SRC=(?P<from>[\d.]+) .*PROTO=(?P<udp>UDP) `,
		),
	}
	// tcpdump calls port 8472 "otv".
	vxlanCaptured = evidence.Sign{
		ID:      "vxlan-packet-captured",
		Phrases: []string{".8472: ", ".otv: "},
		Details: rule.Details(`(?:(?P<from>[\w.-]+)\.[\w-]+ )?> (?P<to>[\w.-]+)\.(?:8472|otv): `),
	}
	refusalInCapture = evidence.Sign{
		ID:      "icmp-refusal-captured",
		Phrases: []string{"unreachable - admin prohibited", "udp port 8472 unreachable", "udp port otv unreachable"},
		Details: rule.Details(
			`ICMP (?:host )?(?P<host>[\w.-]+) (?:unreachable|udp port)`,
			`udp port (?P<port>8472|otv) unreachable`,
		),
	}
	// ufw, firewalld and nmap show a port as 8472/udp, and nft as udp dport 8472.
	portOpened = evidence.Sign{
		ID:      "vxlan-port-listed",
		Phrases: []string{"8472/tcp", "8472/udp", "udp dport 8472"},
		Details: rule.Details(
			`(?P<udp>8472/udp)`,
			`(?P<denied>8472/udp(?:.* (?:DENY|REJECT)| filtered ))`,
			`^(?P<dropped>udp dport 8472) (?:counter packets \d+ bytes \d+ )?(?:drop|reject)`,
			`(?P<accepted>udp dport 8472).* accept|(?P<accepted>8472/udp).* ALLOW`,
			`(?P<tcp>ports: .*8472/tcp|8472/tcp.* ALLOW)`,
		),
	}
	// This is a zone of firewall-cmd --list-all that was set up for a node.
	zonePorts = evidence.Sign{
		ID:      "firewalld-node-ports",
		Phrases: []string{"6443/tcp", "10250/tcp"},
		Details: rule.Details(`(?:^| )(?P<zone>ports:) \d`, `(?P<range>-)\d+/udp`),
	}
	zoneTrusts = evidence.Sign{
		ID: "firewalld-trusts", Phrases: []string{"target: ACCEPT", "trusted (active)", "zone=trusted", `rule family="ipv4"`},
	}

	messageSigns = []evidence.Sign{loggedDrop, vxlanCaptured, refusalInCapture, portOpened, zonePorts, zoneTrusts}
)

// vxlanInMessages reads what people paste in place of rules: a firewall's log or listing, or a capture.
func vxlanInMessages(f *rule.Facts) []detector.Finding {
	isRuledOut, untried := vxlanRuledOut(f.Evidence)
	if worksEverywhere := isRuledOut && len(untried) == 0; worksEverywhere || f.Alarmed() {
		return nil
	}
	if found := cmp.Or(vxlanInLog(f), vxlanInRefusals(f), vxlanInListings(f), vxlanInSilence(f)); found != nil {
		return []detector.Finding{*found}
	}
	return nil
}

func vxlanInLog(f *rule.Facts) *detector.Finding {
	drops := loggedDrops(f)
	if len(drops) == 0 {
		return nil
	}
	direction, nodes := firewall.Outbound, drops.Nodes()
	if drops[0].Fields["in"] != "" {
		direction = firewall.Inbound
	}
	return reportVXLAN(f, "drop-logged", drops, nodes,
		"the firewall logs that it drops flannel's VXLAN packets (%s) %s on %s.", vxlanPort, direction, say.Nodes(nodes...))
}

func vxlanInRefusals(f *rule.Facts) *detector.Finding {
	targets := f.Find(vxlanCaptured).Values("to")
	refusals := f.Find(refusalInCapture).Where(func(msg message.Message) bool {
		// A refusal on behalf of a pod's address is the FORWARD chain's, which is another fault.
		return msg.Has("port") || slices.Contains(targets, msg.Fields["host"])
	})
	if len(refusals) == 0 {
		return nil
	}
	return reportVXLAN(f, "refusal-captured", refusals, nil,
		"a capture shows %s refusing inbound VXLAN packets (%s).", cmp.Or(say.List(refusals.Values("host")), "a node"), vxlanPort)
}

func vxlanInListings(f *rule.Facts) *detector.Finding {
	report := func(reason detector.Reason, lines message.List, does string) *detector.Finding {
		return reportVXLAN(f, reason, lines, lines.Nodes(), "the firewall of %s %s.", say.Nodes(lines.Nodes()...), does)
	}
	listed := f.Find(portOpened)
	denied := listed.With("denied")
	if !hasNFTHooks(f) {
		denied = append(denied, listed.With("dropped")...)
	}
	// Denying the port to all but the nodes is good practice.
	if len(denied) > 0 && len(listed.With("accepted")) == 0 {
		return report("port-denied", denied, "denies flannel's VXLAN port, "+vxlanPort)
	}
	if tcp := listed.With("tcp"); len(tcp) > 0 && len(listed.With("udp")) == 0 {
		return report("tcp-only", tcp, fmt.Sprintf("opens port %d inbound for TCP only, but flannel's VXLAN is UDP", k3s.VXLANPort))
	}
	zones := f.Find(zonePorts).With("zone")
	mayBeOpen := len(listed)+len(zones.With("range")) > 0 || f.Seen(zoneTrusts) || f.Seen(droppedOnArrival)
	if len(zones) == 0 || mayBeOpen || pluginOf(f) != facts.Flannel {
		return nil
	}
	return report("port-not-opened", zones, "opens Kubernetes' ports inbound, but not flannel's VXLAN port, "+vxlanPort)
}

// hasNFTHooks reports whether nft's rules were read with their chains. vxlanInRules then judges them, and a single line does not count.
func hasNFTHooks(f *rule.Facts) bool {
	return slices.ContainsFunc(f.Hosts, func(host evidence.Host) bool {
		return slices.ContainsFunc(facts.Chains(&host), func(chain evidence.Chain) bool { return chain.Hook != "" })
	})
}

func loggedDrops(f *rule.Facts) message.List {
	peers := map[netip.Addr]bool{}
	for _, node := range f.Nodes {
		for _, address := range slices.Concat(node.InternalIPs, node.ExternalIPs, []netip.Addr{firewall.UnderlayAddress(&node)}) {
			if address.IsValid() {
				peers[address] = true
			}
		}
	}
	return f.Find(loggedDrop).With("dropped").With("udp").Where(func(msg message.Message) bool {
		// A firewall is meant to drop packets from hosts outside the cluster.
		from, err := netip.ParseAddr(msg.Fields["from"])
		mayBePeer := len(peers) < 2 || peers[from]
		return err == nil && mayBePeer && !f.Timeline().Quiet(msg)
	})
}

func reportVXLAN(
	f *rule.Facts, reason detector.Reason, messages message.List, nodes []string, format string, args ...any,
) *detector.Finding {
	return &detector.Finding{
		Reason:   reason,
		Severity: detector.Warning,
		Message:  fmt.Sprintf(format, args...),
		Objects:  say.NodeRefs(nodes...),
		Evidence: messages.Quotes(),
		Fixes: []detector.Fix{{
			Summary: "Let " + vxlanPort + " through between the nodes, in the firewall that they use." + watchNote,
			Commands: []string{
				f.Distro().OnHost(fmt.Sprintf("sudo ufw allow from NODE_NETWORK to any port %d proto udp", k3s.VXLANPort), nodes...),
				// A reload would flush the cluster's rules, so the change is made twice.
				f.Distro().OnHost(fmt.Sprintf("sudo firewall-cmd --add-port=%d/udp && sudo firewall-cmd --permanent --add-port=%[1]d/udp",
					k3s.VXLANPort), nodes...),
				f.Distro().On(watchTunnel, nodes...),
			},
			Caution: "VXLAN has no authentication: keep the port closed to all but the other nodes.",
		}},
	}
}

var (
	echoRequest = evidence.Sign{ID: "echo-request-captured", Phrases: []string{"ICMP echo request"}}
	echoReply   = evidence.Sign{ID: "echo-reply-captured", Phrases: []string{"ICMP echo reply"}}
	captureRun  = evidence.Sign{
		ID:      "capture-run",
		Phrases: []string{"tcpdump -", ", link-type ", "0 packets captured"},
		Details: rule.Details(
			`(?:^|\D)(?P<empty>0 packets captured)`,
			`tcpdump .*(?P<vxlan>port (?:8472|otv))`,
			`tcpdump .* (?P<oneway>(?:src|dst) (?:host|net|\d)|-Q ?(?:in|out)\b)`,
			`(?:listening on|tcpdump .*i) (?:(?P<bridge>cni0|docker0|veth)|(?P<tunnel>flannel))`,
		),
	}
	// Rancher's documentation gives a script that pings between pods on every two nodes.
	overlayTest       = evidence.Sign{ID: "overlay-test", Phrases: []string{"network overlay test", "FAIL: overlaytest"}}
	overlayTestFailed = evidence.Sign{
		ID:      "overlay-test-failed",
		Phrases: []string{" cannot reach "},
		Details: rule.Details(
			`on (?P<from>[\w.-]+) cannot reach pod IP \S+ on (?P<to>[\w.-]+)`,
			// The older script names only the nodes, and a digit tells their names from prose.
			`(?P<from>[\w.-]*\d[\w.-]*) cannot reach (?P<to>[\w.-]*\d[\w.-]*)`,
		),
	}
	// Checksum offload and VirtualBox's address can keep packets from arriving, as a filter does.
	lostOtherwise = evidence.Sign{
		ID:      "overlay-loss-hint",
		Phrases: []string{"bad udp cksum", "UDP: bad checksum", "tx-checksum", "10.0.2.15"},
		Details: rule.Details(`(?P<hint>bad udp cksum|bad checksum|tx-checksum|\b10\.0\.2\.15\b)`),
	}
	// If forwarding is denied, packets arrive but get no answer.
	droppedOnArrival = evidence.Sign{ID: "overlay-drop-hint", Phrases: []string{
		"IN=flannel.1 OUT=", "unreachable - admin prohibited", "FORWARD DROP", "FORWARD (policy DROP",
	}}
	// A stale MAC also leaves packets unanswered.
	// Every healthy node has these lines, so they count only if they were pasted with a test.
	macsCompared = evidence.Sign{ID: "overlay-mac-hint", Phrases: []string{"VtepMAC", "dev flannel.1 dst", "PERM on flannel.1"}}

	silenceSigns = []evidence.Sign{
		echoRequest, echoReply, captureRun, overlayTest, overlayTestFailed, lostOtherwise, droppedOnArrival, macsCompared,
	}
)

// vxlanInSilence reads traffic that gets no answer. A filter is its commonest cause, but not its only one.
func vxlanInSilence(f *rule.Facts) *detector.Finding {
	runs := f.Find(captureRun)
	neverArrived := len(runs.With("empty")) > 0 && len(runs.With("tunnel")) == 0
	mayHaveArrived := !neverArrived && (f.Seen(droppedOnArrival) || suspectsMACs(f))
	if len(f.Find(lostOtherwise).With("hint")) > 0 || mayHaveArrived {
		return nil
	}
	var found *detector.Finding
	if sent := unanswered(f, runs); len(sent) > 0 {
		found = reportVXLAN(f, "no-answer", sent, nil,
			"a capture shows packets to another node getting no answer, so %s is probably blocked between the nodes.", vxlanPort)
	} else if failed := failedAcrossNodes(f); len(failed) > 0 {
		found = reportVXLAN(f, "overlay-test-fails", failed, nil,
			"the overlay test cannot ping pods on %s from other nodes, so %s is probably blocked between the nodes.",
			say.Nodes(failed.Values("to")...), vxlanPort)
	} else {
		return nil
	}
	found.PossibleCauses = []detector.PossibleCause{
		{
			Summary: "A firewall, a security group or VMware NSX drops " + vxlanPort + ". Then nothing from the peer shows here.",
			Command: f.Distro().On(watchTunnel),
		},
		{
			Summary: "Forwarding is denied. Then the packets show on flannel.1, but not on cni0.",
			Command: f.Distro().On("sudo iptables -nvL FORWARD"),
		},
		{
			Detector: staleNodeAddress, Summary: "Peers have a wrong address or MAC for the node.",
			Command: f.Distro().On("ip -d link show flannel.1; bridge fdb show dev flannel.1"),
		},
	}
	return found
}

func suspectsMACs(f *rule.Facts) bool {
	tests := f.Find(vxlanCaptured, echoRequest, overlayTestFailed)
	return f.Find(macsCompared).Any(func(hint message.Message) bool {
		return hint.Last.IsZero() && tests.Any(hint.SameInput)
	})
}

// unanswered returns the captured packets if all of them go one way.
func unanswered(f *rule.Facts, runs message.List) message.List {
	// A capture on the bridge shows packets that have already arrived.
	if f.Seen(echoReply) || len(runs.With("oneway"))+len(runs.With("bridge")) > 0 {
		return nil
	}
	packets, pings, empty := f.Find(vxlanCaptured).With("from"), f.Find(echoRequest), runs.With("empty")
	senders := packets.Values("from")
	switch {
	case packets.Any(func(msg message.Message) bool { return slices.Contains(senders, msg.Fields["to"]) }):
		return nil
	// Packets on flannel.1 may be the receiver's, which have got through.
	case len(empty) == 0 && len(runs.With("tunnel")) > 0:
		return nil
	// A checksum fault loses all packets but pings. So other packets count only beside a second capture that is empty.
	case packets.Total() > 1 && len(pings) > 0, len(packets) > 0 && len(empty) > 0:
		return append(packets, empty...)
	case len(pings) > 0 && len(empty) > 0 && len(runs.With("vxlan")) > 0:
		return append(pings, empty...)
	}
	return nil
}

func failedAcrossNodes(f *rule.Facts) message.List {
	within, across := f.Find(overlayTestFailed).With("to").Split(func(msg message.Message) bool {
		return msg.Fields["from"] == msg.Fields["to"]
	})
	// A ping within one node uses no VXLAN.
	if len(within) > 0 || !f.Seen(overlayTest) {
		return nil
	}
	return across
}
