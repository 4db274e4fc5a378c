package network

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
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
		Phrases: []string{"IN=cni0 OUT=", "IN=flannel", "IN=cali", "IN=vxlan.calico", "IN=tunl0", "IN=lxc", "IN=cilium_"},
		Details: rule.Details(
			`(?i)(?P<dropped>block|reject|drop|denied|deny).*\bIN=`,
			`\bIN=(?P<in>flannel\S*|cni0|cali|vxlan\.calico|tunl0|lxc|cilium_)`,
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
