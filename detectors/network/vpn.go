package network

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var vpn = rule.Detector{
	ID:        vpnConflict,
	Summary:   "A VPN's routes, rules or allowed addresses take or drop the cluster's traffic.",
	Scenarios: []string{"vpn-route"},
	Rules:     []rule.Rule{notAllowedByWireGuard},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"tailscale-range"}, From: needFirewall, Context: facts.PluginSigns, Find: droppedByTailscale},
		{
			Reasons: []detector.Reason{"pod-route"}, From: needRoutes, Find: onEachHost(podsRoutedIntoVPN),
			Effects: []detector.ID{cidrOverlap},
		},
		{
			Reasons: []detector.Reason{"node-route"}, Find: onEachHost(peersRoutedIntoVPN),
			Effects: []detector.ID{"server-unreachable", "kubelet-unreachable", "etcd-peer-unreachable"},
		},
	},
}

var notAllowedByWireGuard = rule.Rule{
	Reason: "allowed-ips",
	From:   need.Any(needRoutes, need.NodeLog),
	Signs: []evidence.Sign{{
		ID: "wireguard-no-peer",
		// The kernel answers ENOKEY where no peer has the address. The other two are its debug messages.
		Phrases: []string{"equired key not available", "Packet has unallowed src IP", "No peer has allowed IPs matching"},
		Details: rule.Details(`(?:dial \w+ |->|onnect to |src IP \(|IPs matching )(?P<address>\d+\.\d+\.\d+\.\d+)`,
			`(?P<own>flannel-wg|wireguard\.cali)`),
	}, addressPinged},
	Unless:  []string{"own"},
	Context: []evidence.Sign{pingHadNoKey, pingAnswered},
	When: func(f *rule.Facts, msg message.Message) bool {
		if msg.Sign == addressPinged.ID && !endsIn(f, msg, []evidence.Sign{pingHadNoKey}, addressPinged, pingAnswered) {
			return false
		}
		return isPodAddress(f, msg.Fields["address"]) || isServiceAddress(f, msg.Fields["address"])
	},
	Now:      untilPassing(evidence.SweepPodTraffic, evidence.SweepNewService),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "WireGuard on {{nodes}} refuses packets for {{.address}}, because that address is in no peer's AllowedIPs.",
	Said:     "WireGuard on {{nodes}} refused packets of the cluster's ranges",
	Fixes: []rule.Fix{{
		Summary: "Add each node's pod subnet to AllowedIPs of that node's peer entry. Or let flannel run VXLAN over the VPN, " +
			"with flannel-iface, so that WireGuard sees only the nodes' own addresses.",
		Commands: []rule.Command{rule.OnNodes("sudo wg show all allowed-ips"), rule.Run(podcidr.ListCommand)},
		Caution:  "An address can belong to only one peer. wg-quick also adds a route for each allowed range.",
	}},
}

var pingHadNoKey = evidence.Sign{
	ID: "ping-no-key", Phrases: []string{"sendmsg: Required key not available", "sendto: Required key not available"},
}

var leaveTailscaleRange = detector.Fix{
	Summary: "Or give these machines the node attribute `disable-linux-cgnat-drop-rule` in the tailnet's policy. " +
		"Or use ranges outside 100.64.0.0/10, which needs a new cluster.",
	Caution: "That rule stops packets that pretend to come from the tailnet. Without it, turn on reverse path filtering.",
}

func droppedByTailscale(f *rule.Facts) []detector.Finding {
	faults := lists.Filter(faultsOfHosts(f, droppingRule), func(x *fault) bool { return hostfirewall.OwnedByTailscale(*x.drop) })
	for _, x := range faults {
		x.message = fmt.Sprintf("Tailscale on %s drops pods' packets, because the pod range, %s, overlaps its own range, 100.64.0.0/10.",
			say.Nodes(x.node), podRangeOf(f))
		x.details = []string{"The rule is Tailscale's. It drops packets from that range that do not come through tailscale0."}
	}
	findings := report(f, faults)
	for i := range findings {
		findings[i].Fixes = append(findings[i].Fixes, leaveTailscaleRange)
	}
	return findings
}

// podsRoutedIntoVPN leaves alone the backends that send pods' packets through a VPN on purpose.
func podsRoutedIntoVPN(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	x := lostState(f, host, tried)
	if x == nil || x.culprit.Route == nil || isOneOf(facts.Backend(f.Evidence), "extension", "tailscale") {
		return nil
	}
	route := x.culprit.Route
	if !facts.IsVPNDevice(route.Device) {
		return nil
	}
	x.reason, x.quotes = "pod-route", []evidence.Quote{quoteRoute(route)}
	x.message = fmt.Sprintf("the route to %s on %s takes pods' packets into the VPN device %s.",
		route.Destination, say.Nodes(host.Node), route.Device)
	x.fixes = []rule.Fix{x.fixes[0], leaveOutOfVPN(route.Device, podRangeOf(f))}
	return x
}

// peersRoutedIntoVPN finds a VPN that takes the packets for another node, although the node's own address is on another device.
func peersRoutedIntoVPN(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	failed := tried.Of(evidence.SweepPodTraffic, evidence.SweepNodeToAPI, evidence.SweepEtcdPeers).AcrossNodes().Failed()
	if len(failed) == 0 {
		return nil
	}
	for _, link := range hostfirewall.Of(f, host).Links {
		diverting, route := facts.DivertingRule(host, link.Address, link.PeerAddress)
		if diverting == nil {
			route = facts.RouteTo(link.PeerAddress, host.Routes)
		}
		isOwnWay := link.Device == "" || facts.IsVPNDevice(link.Device)
		if route == nil || !facts.IsVPNDevice(route.Device) || isOwnWay || len(withPeer(failed, link)) == 0 {
			continue
		}
		now := deleteRoute(route)
		if diverting != nil {
			now = lookUpMainFirst(cmp.Or(link.Network, facts.Single(link.PeerAddress)).String(), diverting)
		}
		return &fault{
			failed: failed, culprit: detector.Culprit{Route: route},
			message: fmt.Sprintf("the route to %s on %s takes the packets for node %s into the VPN device %s, and not out of %s.",
				route.Destination, say.Nodes(host.Node), link.Peer, route.Device, link.Device),
			quotes: []evidence.Quote{quoteRoute(route)},
			fixes:  []rule.Fix{now, leaveOutOfVPN(route.Device, "the nodes' network")},
		}
	}
	return nil
}

func leaveOutOfVPN(device, network string) rule.Fix {
	if strings.HasPrefix(device, "tailscale") {
		return rule.Fix{
			Summary: "To fix it permanently, stop the machine that advertises this route, " +
				"or make the node accept no routes and use no exit node.",
			Commands: []rule.Command{sudo("tailscale", "set", "--accept-routes=false", "--exit-node=")},
			Caution:  "The node then reaches no network behind a subnet router.",
		}
	}
	return rule.Fix{
		Summary: "To fix it permanently, leave " + network + " out of the VPN's routes. In WireGuard those come from AllowedIPs.",
	}
}
