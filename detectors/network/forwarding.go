package network

import (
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
	ofDevice := func(name string) *evidence.HostValue { return sysctl(host, forwardingKey(name)) }
	// k3s turns forwarding on as it starts, and then writes its CNI config.
	neverStarted := facts.NoCNIConfig(host, "") && ofDevice(k3s.PodBridge) == nil && len(tried) == 0
	names := []string{k3s.PodBridge, k3s.VXLANDevice, k3s.WireGuardDevice}
	if uplink := uplinkOf(f, host); uplink != nil {
		names = append(names, uplink.Name)
	}
	read := lists.Filter(names, func(name string) bool { return ofDevice(name) != nil })
	closed := lists.Filter(read, func(name string) bool { return ofDevice(name).Value == "0" })
	devicesForward := len(read) > 0 && len(closed) == 0
	if neverStarted || devicesForward || tried.AllPassed() {
		return nil
	}
	off, key := sysctl(host, ipForward), ipForward
	if off == nil || off.Value != "0" {
		if len(closed) == 0 {
			return nil
		}
		off, key = ofDevice(closed[0]), forwardingKey(strings.ReplaceAll(closed[0], ".", "/"))
	}
	return &fault{
		failed: tried.Failed(), culprit: detector.Culprit{Sysctl: off},
		message: fmt.Sprintf("%s is 0 on %s, so it does not forward its pods' packets.", key, say.Nodes(host.Node)),
		quotes:  []evidence.Quote{say.Quote(off.Source, "%s = 0", key)},
		fixes:   []rule.Fix{turnForwardingOn(key)},
	}
}

func forwardingKey(device string) string { return "net.ipv4.conf." + device + ".forwarding" }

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
			// The policy controller may only be late with a new pod's rules.
			case suspected != nil, flow.packet.UnknownToPolicies && verdict.Idle():
			// Docker and ufw set the policy DROP on any machine. It counts only once the cluster has added its own rules.
			case verdict.Outcome == firewall.Dropped && (verdict.Rule != nil || hasChain(host, "KUBE-", "FLANNEL-")):
				suspected = droppedFlow(flow, verdict)
			}
		}
	}
	return suspected
}

var podAddresses = rule.Once(func(f *rule.Facts) map[string][]netip.Addr {
	byNode := map[string][]netip.Addr{}
	for _, pod := range f.Pods {
		if address := facts.FirstIPv4(pod.IPs); address.IsValid() && pod.Status == "Running" && !pod.HostNetwork {
			byNode[pod.Node] = append(byNode[pod.Node], address)
		}
	}
	return byNode
})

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
