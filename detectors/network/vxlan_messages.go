package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	loggedDrop = evidence.Sign{
		ID:      "vxlan-packet-logged",
		Phrases: []string{"DPT=8472"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`(?i)(?P<dropped>block|reject|drop|denied|deny).*\bIN=`),
			regexp.MustCompile(`IN=(?P<in>\S*) OUT=`),
			regexp.MustCompile(`SRC=(?P<from>[\d.]+) .*PROTO=(?P<udp>UDP) `),
		},
	}
	// tcpdump calls port 8472 "otv".
	vxlanCaptured = evidence.Sign{
		ID:      "vxlan-packet-captured",
		Phrases: []string{".8472: ", ".otv: "},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?:(?P<from>[\w.-]+)\.[\w-]+ )?> (?P<to>[\w.-]+)\.(?:8472|otv): `)},
	}
	refusalInCapture = evidence.Sign{
		ID:      "icmp-refusal-captured",
		Phrases: []string{"unreachable - admin prohibited", "udp port 8472 unreachable", "udp port otv unreachable"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`ICMP (?:host )?(?P<host>[\w.-]+) (?:unreachable|udp port)`),
			regexp.MustCompile(`udp port (?P<port>8472|otv) unreachable`),
		},
	}
	// ufw, firewalld and nmap show a port as 8472/udp, and nft as udp dport 8472.
	portOpened = evidence.Sign{
		ID:      "vxlan-port-listed",
		Phrases: []string{"8472/tcp", "8472/udp", "udp dport 8472"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`(?P<udp>8472/udp)`),
			regexp.MustCompile(`(?P<denied>8472/udp(?:.* (?:DENY|REJECT)| filtered ))`),
			regexp.MustCompile(`^(?P<dropped>udp dport 8472) (?:counter packets \d+ bytes \d+ )?(?:drop|reject)`),
			regexp.MustCompile(`(?P<accepted>udp dport 8472).* accept|(?P<accepted>8472/udp).* ALLOW`),
			regexp.MustCompile(`(?P<tcp>ports: .*8472/tcp|8472/tcp.* ALLOW)`),
		},
	}
	// This is a zone of firewall-cmd --list-all that was set up for a node.
	zonePorts = evidence.Sign{
		ID:      "firewalld-node-ports",
		Phrases: []string{"6443/tcp", "10250/tcp"},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?:^| )(?P<zone>ports:) \d`), regexp.MustCompile(`(?P<range>-)\d+/udp`)},
	}
	zoneTrusts = evidence.Sign{ID: "firewalld-trusts", Phrases: []string{"target: ACCEPT", "trusted (active)", "zone=trusted", `rule family="ipv4"`}}

	messageSigns = []evidence.Sign{loggedDrop, vxlanCaptured, refusalInCapture, portOpened, zonePorts, zoneTrusts}
)

const (
	vxlanDropLogged  detector.Reason = "drop-logged"
	refusalCaptured  detector.Reason = "refusal-captured"
	portDenied       detector.Reason = "port-denied"
	tcpOnly          detector.Reason = "tcp-only"
	portNotOpened    detector.Reason = "port-not-opened"
	vxlanUnanswered  detector.Reason = "no-answer"
	overlayTestFails detector.Reason = "overlay-test-fails"
)

// vxlanInMessages reads what people paste in place of rules: a firewall's log or listing, or a capture.
func vxlanInMessages(f *rule.Facts) []detector.Finding {
	if isRuledOut, untried := vxlanRuledOut(f.Evidence); f.Alarmed() || isRuledOut && len(untried) == 0 {
		return nil
	}
	for _, find := range []func(*rule.Facts) []detector.Finding{vxlanInLog, vxlanInRefusals, vxlanInListings, vxlanInSilence} {
		if findings := find(f); len(findings) > 0 {
			return findings
		}
	}
	return nil
}

func vxlanInLog(f *rule.Facts) []detector.Finding {
	drops := loggedDrops(f)
	if len(drops) == 0 {
		return nil
	}
	direction, nodes := firewall.Outbound, message.Nodes(drops)
	if drops[0].Fields["in"] != "" {
		direction = firewall.Inbound
	}
	return reportVXLAN(vxlanDropLogged, drops, nodes,
		"the firewall logs that it drops flannel's VXLAN packets (UDP 8472) %s on %s.", direction, say.Nodes(nodes...))
}

func vxlanInRefusals(f *rule.Facts) []detector.Finding {
	targets := message.Values("to", f.Find(vxlanCaptured))
	refusals, _ := message.Split(f.Find(refusalInCapture), func(msg detector.Message) bool {
		// A refusal on behalf of a pod's address is the FORWARD chain's, which is another fault.
		return msg.Fields["port"] != "" || slices.Contains(targets, msg.Fields["host"])
	})
	if len(refusals) == 0 {
		return nil
	}
	return reportVXLAN(refusalCaptured, refusals, nil,
		"a capture shows %s refusing inbound VXLAN packets (UDP 8472).", cmp.Or(say.List(message.Values("host", refusals)), "a node"))
}

func vxlanInListings(f *rule.Facts) []detector.Finding {
	listed := f.Find(portOpened)
	denied := message.With("denied", listed)
	if !hasNFTHooks(f) {
		denied = append(denied, message.With("dropped", listed)...)
	}
	// Denying the port to all but the nodes is good practice.
	if nodes := message.Nodes(denied); len(denied) > 0 && len(message.With("accepted", listed)) == 0 {
		return reportVXLAN(portDenied, denied, nodes, "the firewall of %s denies flannel's VXLAN port, UDP 8472.", say.Nodes(nodes...))
	}
	if tcp := message.With("tcp", listed); len(tcp) > 0 && len(message.With("udp", listed)) == 0 {
		return reportVXLAN(tcpOnly, tcp, message.Nodes(tcp),
			"the firewall of %s opens port 8472 inbound for TCP only, but flannel's VXLAN is UDP.", say.Nodes(message.Nodes(tcp)...))
	}
	zones := message.With("zone", f.Find(zonePorts))
	mayBeOpen := len(listed)+len(message.With("range", zones)) > 0 || f.Seen(zoneTrusts) || f.Seen(droppedOnArrival)
	if len(zones) == 0 || mayBeOpen || facts.PluginOf(f.Evidence) != facts.Flannel {
		return nil
	}
	return reportVXLAN(portNotOpened, zones, message.Nodes(zones),
		"the firewall of %s opens Kubernetes' ports inbound, but not flannel's VXLAN port, UDP 8472.", say.Nodes(message.Nodes(zones)...))
}

// hasNFTHooks means that nft's rules were read in their chains, so that one line of them says nothing by itself.
func hasNFTHooks(f *rule.Facts) bool {
	return slices.ContainsFunc(f.Hosts, func(host evidence.Host) bool {
		return host.Firewall != nil && slices.ContainsFunc(host.Firewall.Chains, func(chain evidence.Chain) bool { return chain.Hook != "" })
	})
}

func loggedDrops(f *rule.Facts) []detector.Message {
	peers := map[netip.Addr]bool{}
	for i := range f.Nodes {
		node := &f.Nodes[i]
		for _, address := range slices.Concat(node.InternalIPs, node.ExternalIPs, []netip.Addr{firewall.UnderlayAddress(node)}) {
			if address.IsValid() {
				peers[address] = true
			}
		}
	}
	timeline := f.Timeline()
	drops, _ := message.Split(message.With("udp", message.With("dropped", f.Find(loggedDrop))), func(msg detector.Message) bool {
		// Dropping a stranger's packet is what a firewall is for.
		from, err := netip.ParseAddr(msg.Fields["from"])
		return err == nil && (len(peers) < 2 || peers[from]) && !timeline.Quiet(msg)
	})
	return drops
}

func reportVXLAN(reason detector.Reason, messages []detector.Message, nodes []string, format string, args ...any) []detector.Finding {
	return []detector.Finding{{
		Reason:   reason,
		Severity: detector.Warning,
		Message:  fmt.Sprintf(format, args...),
		Objects:  say.NodeRefs(nodes...),
		Evidence: message.Quotes(messages),
		Fixes: []detector.Fix{{
			Summary: "Let UDP 8472 through between the nodes, with whichever firewall they run.",
			Commands: []string{
				say.On("sudo ufw allow from NODE_NETWORK to any port 8472 proto udp", nodes...),
				// A reload would flush the cluster's rules, so the change is made twice.
				say.On("sudo firewall-cmd --add-port=8472/udp && sudo firewall-cmd --permanent --add-port=8472/udp", nodes...),
				watchPort(firewall.DefaultVXLANPort, nodes),
			},
			Caution: "VXLAN has no authentication: keep the port closed to all but the other nodes.",
		}},
	}}
}
