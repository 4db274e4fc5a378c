package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	routeRefused = evidence.Sign{
		ID:      "vxlan-route-refused",
		Phrases: []string{"failed to add vxlanRoute"},
		Details: rule.Details(
			`vxlanRoute \((?P<subnet>[\d.]+/\d+)`,
			`\): (?P<invalid>invalid argument)`,
		),
	}
	kubeletAddress = evidence.Sign{
		ID:      "kubelet-address",
		Phrases: []string{"Running kubelet "},
		Details: rule.Details(`--node-ip[= ](?P<address>[\d.]+\d)`),
	}
	flannelNetwork = evidence.Sign{
		ID:      "flannel-network",
		Phrases: []string{"Adding iptables rule: -s ", "Current network or subnet ("},
		Details: rule.Details(
			`rule: -s (?P<network>[\d.]+/\d+) (?:-d \S+ )?(?:-m .* )?-j (?:RETURN|ACCEPT)`,
			`or subnet \((?P<network>[\d.]+/\d+),`,
		),
	}
)

var cidrOverlap = rule.Detector{
	ID:        "cidr-overlap",
	Summary:   "The pod or service range overlaps the other, or a network that the nodes are on.",
	Scenarios: []string{"cidr-overlap", "cidr-exhaustion-270"},
	From:      hostsNetworks,
	Rules:     []rule.Rule{pluginRefuses, refusedRoute},
	Checks: []rule.Check{
		{
			Reasons: []detector.Reason{"host-network", "services-on-host-network"}, From: hostsNetworks, Find: findHostOverlaps,
			Context: append([]evidence.Sign{flannelNetwork, kubeletAddress, facts.FlannelAddress}, facts.PluginSigns...),
		},
		{Reasons: []detector.Reason{"service-range"}, From: need.Fact("the pod range", statesRange), Find: findServiceOverlap},
	},
}

// A Node's address shows only one of its networks.
var hostsNetworks = need.OnHosts("ip addr or ip route", func(h *evidence.Host) bool { return len(h.Interfaces)+len(h.Routes) > 0 })

func statesRange(ev *evidence.Evidence) bool {
	ranges := capacity.RangesOf(ev)
	inFile := slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool { return h.SubnetEnv != nil && len(h.SubnetEnv.Networks) > 0 })
	return len(ranges.Pools)+len(ranges.Services)+len(capacity.Held(ev.Nodes)) > 0 || ev.FlannelStore != nil || inFile
}

// clash is a network of the hosts that overlaps one of the cluster's.
type clash struct {
	ours, theirs network
}

type clashes struct{ ofPods, ofServices []clash }

var clashesOf = rule.Once(func(f *rule.Facts) (found clashes) {
	ours := clusterNetworks(f)
	for _, other := range hostNetworks(f, ours) {
		switch own, overlaps := ours.overlapping(other.prefix); {
		case overlaps && own.role == serviceRange:
			found.ofServices = append(found.ofServices, clash{own, other})
		case overlaps:
			found.ofPods = append(found.ofPods, clash{own, other})
		}
	}
	return found
})

func findHostOverlaps(f *rule.Facts) []detector.Finding {
	return append(reportClashes(f, clashesOf(f).ofPods), reportClashes(f, clashesOf(f).ofServices)...)
}

func reportClashes(f *rule.Facts, clashes []clash) []detector.Finding {
	if len(clashes) == 0 {
		return nil
	}
	// A node subnet comes first, because it is broken now. Then wider networks come before single addresses.
	slices.SortStableFunc(clashes, func(a, b clash) int {
		return cmp.Or(int(b.ours.role-a.ours.role), a.theirs.prefix.Bits()-b.theirs.prefix.Bits())
	})
	worst := clashes[0]
	found := detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("%s %s overlaps %s, so traffic for one goes to the other.",
			worst.ours.role, worst.ours.prefix, worst.theirs.label),
		Evidence: []evidence.Quote{worst.ours.quote},
	}
	if worst.ours.role == nodeSubnet && !worst.theirs.routed {
		found.Severity = detector.Error
	}
	var affected rule.Affected
	var others []string
	for _, c := range clashes {
		affected.Add(c.theirs.node, c.theirs.quote)
		if c.theirs.culprit != (detector.Culprit{}) {
			found.Culprits = append(found.Culprits, c.theirs.culprit)
		}
		if c.theirs.label != worst.theirs.label {
			others = append(others, c.theirs.label)
		}
	}
	if len(others) > 0 {
		found.Details = []string{"Also overlapped: " + say.List(say.Names(others)) + "."}
	}
	if worst.ours.assumed {
		found.Details = append(found.Details,
			"The evidence does not state that range, so the default is assumed. Give --cluster-cidr if that is wrong.")
	}
	flag := "--cluster-cidr"
	if worst.ours.role == serviceRange {
		found.Reason, flag = "services-on-host-network", "--service-cidr"
	}
	return f.Report(affected, found, rule.Fix{
		If:      func(rule.Match) bool { return isDockerBridge(worst.theirs.device) },
		Summary: `Move Docker's networks, with "bip" and "default-address-pools".`,
		Commands: []rule.Command{
			rule.OnHosts("sudoedit /etc/docker/daemon.json"), rule.OnHosts("sudo systemctl restart docker"), rule.OnHosts("ip route"),
		},
		Caution: "Restarting Docker stops its containers, and networks that it has already created keep their ranges.",
	}, rule.Fix{
		Summary:  "Move one of the two: renumber the other network, or build the cluster again with a " + flag + " that no route leads to.",
		Commands: []rule.Command{rule.OnNodes("ip route")},
		Caution:  "Do not move the range of a running cluster: a server does not start while any node's podCIDR is outside it.",
	})
}

// pluginRefuses has the words of Weave, Kube-OVN and OpenShift SDN, which check for an overlap as they start.
var pluginRefuses = rule.Rule{
	Reason: "plugin-refuses",
	Signs: []evidence.Sign{{
		ID:      "plugin-finds-overlap",
		Phrases: []string{"overlaps with existing route", "conflict with node ", "conflicts with host network: "},
		Details: rule.Details(
			`(?:Network|range) (?P<ours>[\d.]+/\d+) overlaps with existing route(?: (?P<theirs>[\d.]+/\d+))?`,
			`cidr (?P<ours>[\w.:/,]+) conflict with node (?P<node>[\w.-]+) address (?P<theirs>[\w.:]*\w)`,
			`IP: (?P<ours>[\d.]+) conflicts with host network: (?P<theirs>[\d.]+/\d+)`,
		),
	}},
	Require:  []string{"ours"},
	Passed:   []rule.Ending{rule.WriterRecovered},
	Severity: detector.Error,
	Says:     `the network plugin refuses its range {{.ours}}, which overlaps {{or .theirs "a network"}} on {{nodes}}.`,
	Said:     "the network plugin refused a range that overlapped a network of {{nodes}}",
	Fixes: []rule.Fix{{
		Summary: "Give the plugin a range that no route of any node leads to; for Weave that is IPALLOC_RANGE. " +
			"If the route is a leftover of an earlier plugin, reboot the node instead.",
		Commands: []rule.Command{rule.OnNodes("ip route")},
		Caution:  "Pods that already have addresses in the old range must be deleted.",
	}},
}

// refusedRoute is the one message that an overlap gets from flannel. The kernel
// refuses a gateway that is an address, or the base, of one of its own networks.
var refusedRoute = rule.Rule{
	Reason: "route-refused", Signs: []evidence.Sign{routeRefused}, Require: []string{"invalid"},
	When: func(f *rule.Facts, msg message.Message) bool {
		host, subnet := f.Host(msg.Node), prefixIn(msg, "subnet")
		devicesWereRead := host != nil && host.AllInterfaces
		explainedByDevices := subnet.IsValid() && (onOwnBridge(f.Evidence, subnet) || devicesWereRead)
		return !explainedByDevices && len(clashesOf(f).ofPods) == 0
	},
	Severity: detector.Warning,
	Says: `flannel on {{nodes}} cannot add its route to {{or .subnet "another node"}}, ` +
		`probably because a device there already has that network.`,
	Said: "flannel on {{nodes}} could not add a route",
	Causes: []rule.Cause{
		{Summary: "The LAN or docker0 overlaps the pod range.", Command: rule.OnNodes("ip route")},
		{
			Detector: "stale-cni-bridge", Summary: "cni0 still has a subnet that is now another node's.",
			Command: rule.OnNodes("ip addr show cni0"),
		},
	},
}

// onOwnBridge reports whether a cni0 in the evidence would explain a refused route.
func onOwnBridge(ev *evidence.Evidence, subnet netip.Prefix) bool {
	return slices.ContainsFunc(ev.Hosts, func(host evidence.Host) bool {
		return slices.ContainsFunc(addressesOn(&host, k3s.PodBridge), subnet.Overlaps)
	})
}

func findServiceOverlap(f *rule.Facts) []detector.Finding {
	ranges := rangesOf(f)
	for _, pool := range ranges.Pools {
		at := slices.IndexFunc(pool.Services, pool.Range.Overlaps)
		if at < 0 {
			continue
		}
		usage := pool.Use(nil)
		return []detector.Finding{{
			Severity: detector.Warning,
			Message: fmt.Sprintf("the pod range %s overlaps the service range %s, which takes %d of its %d node subnets.",
				pool.Range, pool.Services[at], usage.Reserved, pool.Subnets()),
			Details:  []string{"The allocator skips those subnets, but rules that match the pod range also match Services."},
			Evidence: []evidence.Quote{quoteRange(ranges, pool.Range)},
			Fixes:    []detector.Fix{{Summary: "When the cluster is next built, choose ranges that do not overlap."}},
		}}
	}
	return nil
}
