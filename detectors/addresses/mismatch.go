package addresses

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	outsideRange = evidence.Sign{
		ID:      "podcidr-outside-range",
		Phrases: []string{"failed to mark cidr", "is out the range of cluster cidr"},
		Details: rule.Details(
			`as occupied for node: (?P<node>[\w.-]+):`,
			`cidr (?P<subnet>[\w.:]+/\d+) is out the`,
			`of cluster cidr (?P<range>[\w.:]+/\d+)`,
			`(?i)(?P<service>filtering out (?:secondary )?service cidr)`,
			`(?P<family>as occupied as it does not exist in cluster cidrs)`,
		),
	}
	outsideFlannel = evidence.Sign{
		ID:      "podcidr-outside-flannel",
		Phrases: []string{"specified in the flannel net config doesn't contain", "specified in the flannel net config doesn’t contain"},
		Details: rule.Details(
			`"(?P<range>[\w.:]+/\d+)" specified in the flannel`,
			`t contain "(?P<subnet>[\w.:]+/\d+)"`,
			`PodCIDR of the "(?P<node>[^"\s]+)"`,
		),
	}
	// Versions that do not check the subnet still log it beside the network, as they set up masquerading.
	masqueraded = evidence.Sign{
		ID:      "flannel-masquerades",
		Phrases: []string{"Current network or subnet (", "Adding iptables rule: ! -s "},
		Details: rule.Details(
			`or subnet \((?P<range>[\d.]+/\d+), (?P<subnet>[\d.]+/\d+)\)`,
			`rule: ! -s (?P<range>[\d.]+/\d+) -d (?P<subnet>[\d.]+/\d+) (?:-m .* )?-j RETURN`,
		),
	}
	maskTooShort    = evidence.Sign{ID: "node-mask-too-short", Phrases: []string{"mask size of cluster CIDR must be less than"}}
	serversDisagree = evidence.Sign{
		ID: "servers-disagree-on-range", Phrases: []string{"critical configuration mismatched: ClusterIPRange"},
	}
	allocatorStarted = evidence.Sign{ID: "allocator-started", Phrases: []string{"Starting range CIDR allocator"}}
)

var cidrMismatch = rule.Detector{
	ID:        "cidr-mismatch",
	Summary:   "The controller manager, flannel and the nodes disagree about the pod range.",
	Scenarios: []string{"cidr-exhaustion", "missing-subnet-env"},
	From:      needRanges,
	Rules:     []rule.Rule{refusedByAllocator, refusedByFlannel, rangeTooSmall, joinRefused, loggedByFlannel},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{
			outsideRangeReason, outsideFlannelReason, "range-outside-flannel", "subnet-env-wrong", "subnet-env-narrow",
		},
		Context: facts.PluginSigns,
		Find:    compareRanges,
	}, {
		Reasons: []detector.Reason{"server-ranges-differ"}, Find: compareServers,
	}},
}

const (
	outsideRangeReason   detector.Reason = "podcidr-outside-range"
	outsideFlannelReason detector.Reason = "podcidr-outside-flannel"
)

var needRanges = need.Any(need.OfNodes("the pod range and the nodes' podCIDRs", func(ev *evidence.Evidence) bool {
	c := comparisonOf(rule.NewFacts(ev))
	withNodes, withFlannel := len(c.ranges.Pools) > 0 && len(c.held) > 0, c.flannel != nil && len(c.podRanges) > 0
	return withNodes || withFlannel
}), need.SubnetEnv, need.NodeLog)

// compareRanges leaves out a mismatch that a program's error has already reported.
func compareRanges(f *rule.Facts) []detector.Finding {
	return slices.DeleteFunc(comparisonOf(f).findings(), func(found detector.Finding) bool {
		if found.Reason == "range-outside-flannel" {
			return f.Alarmed(outsideFlannelReason)
		}
		return f.Alarmed(found.Reason)
	})
}

var refusedByAllocator = rule.Rule{
	Reason: outsideRangeReason, Signs: []evidence.Sign{outsideRange}, Unless: []string{"service", "family"},
	NamedNodes: true,
	Now: func(f *rule.Facts, _ message.Message) rule.State {
		return rule.GoneIf(comparisonOf(f).rangeHoldsAllNodes)
	},
	Passed:   []rule.Ending{rule.AnsweredBy(allocatorStarted, followsInSameLog)},
	Severity: detector.Error,
	Says: "the podCIDR{{with .subnet}} {{.}}{{end}} of {{nodes}} is outside the pod range{{with .range}} {{.}}{{end}}, " +
		"so the controller manager cannot start.",
	Said:  "the podCIDR of {{nodes}} was outside the pod range",
	Fixes: restoreRange,
}

// followsInSameLog ignores the node: the message names one, but comes from a server.
func followsInSameLog(start, msg message.Message) bool {
	return start.SameInput(msg) && start.Follows(msg)
}

var movedRanges = rule.Once(func(f *rule.Facts) []string { return refusedByAllocator.Current(f).Values("range") })

var refusedByFlannel = rule.Rule{
	Reason: outsideFlannelReason, Signs: []evidence.Sign{outsideFlannel},
	// If the allocator refuses the same range, it is the range that moved, and flannel only followed.
	When: func(f *rule.Facts, msg message.Message) bool {
		return !slices.Contains(movedRanges(f), msg.Fields["range"])
	},
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		host := f.Host(msg.Node)
		started := f.Live() && host != nil && host.SubnetEnv != nil && !host.SubnetEnv.Missing
		return rule.GoneIf(started || comparisonOf(f).flannelHoldsAllNodes)
	},
	Passed:   flannelStarted,
	Severity: detector.Error,
	Says: "flannel's network{{with .range}} {{.}}{{end}} does not contain the podCIDR{{with .subnet}} {{.}}{{end}} of {{nodes}}, " +
		"so flannel exits.",
	Said:  "flannel's network did not contain the podCIDR of {{nodes}}",
	Amend: adviseOnFlannel,
}

func adviseOnFlannel(m rule.Match, found *detector.Finding) {
	found.Fixes = m.Advise(comparisonOf(m.Facts).alignFlannel())
}

var loggedByFlannel = rule.Rule{
	Reason: "subnet-outside-network", Signs: []evidence.Sign{masqueraded}, Fallback: true,
	When: func(f *rule.Facts, msg message.Message) bool { return statesStraySubnet(msg) && nothingDiffers(f) },
	Now: func(f *rule.Facts, _ message.Message) rule.State {
		return rule.GoneIf(comparisonOf(f).flannelHoldsAllNodes)
	},
	Passed: []rule.Ending{rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool { return goodStarts(f).Recovered(msg) })},
	// flannel logs this only as it starts, so silence ends nothing.
	LoggedOnce: true,
	Severity:   detector.Warning,
	Says:       "flannel on {{nodes}} started with the subnet {{.subnet}}, which is outside its network {{.range}}.",
	Said:       "flannel on {{nodes}} started with a subnet outside its network",
	Amend:      adviseOnFlannel,
}

var (
	nothingDiffers = rule.Once(func(f *rule.Facts) bool { return len(comparisonOf(f).findings()) == 0 })
	goodStarts     = rule.Once(func(f *rule.Facts) message.Timeline {
		return f.TimelineOf(slices.DeleteFunc(f.Find(masqueraded).With("subnet"), statesStraySubnet))
	})
)

func statesStraySubnet(msg message.Message) bool {
	network, subnet := prefixIn(msg, "range"), prefixIn(msg, "subnet")
	return network.IsValid() && subnet.IsValid() && outside([]netip.Prefix{network}, subnet)
}

var editRange = rule.EditOnServers("{{distro.ControllerManagerConfig}}")

var rangeTooSmall = rule.Rule{
	Reason: "mask-too-short", Signs: []evidence.Sign{maskTooShort}, Passed: []rule.Ending{rule.After(allocatorStarted)},
	Severity: detector.Error,
	Says:     "the pod range is smaller than one node subnet, so the controller manager cannot start.",
	Said:     "the pod range was smaller than one node subnet",
	Fixes: []rule.Fix{{
		Summary:  "Give cluster-cidr a larger range, or node-cidr-mask-size a longer mask.",
		Commands: []rule.Command{editRange, rule.RestartRancherServers},
	}},
}

var joinRefused = rule.Rule{
	Reason: "servers-disagree", Signs: []evidence.Sign{serversDisagree},
	Passed:   []rule.Ending{rule.After(allocatorStarted, facts.NodeUp)},
	Severity: detector.Error,
	Says:     "a server's pod range differs from the cluster's, so it cannot join.",
	Said:     "a server's pod range differed from the cluster's",
	Fixes: []rule.Fix{{
		Summary:  "Give the joining server the cluster-cidr that the others have.",
		Commands: []rule.Command{rule.EditConfig, rule.RestartServer},
		Caution:  "Only a server that joins is checked. Members that are restarted with different ranges report no error.",
	}},
}

var restoreRange = []rule.Fix{
	{
		Summary:  "Go back to a cluster-cidr that contains every node's podCIDR.",
		Commands: []rule.Command{editRange, rule.RestartRancherServers, rule.Run(podcidr.ListCommand)},
	},
	{
		Summary:  "Or keep the new range, and register the nodes again: a podCIDR cannot be edited.",
		Commands: []rule.Command{rule.Drain, rule.DeleteNode, rule.Reboot},
		InTurn:   true,
		Caution: distro.DrainCaution + " Deleting a server's Node also removes its etcd member, " +
			"and a k3s server stays up for only moments while this fault lasts.",
	},
}

// compareServers compares the ranges that the running servers were last started with.
func compareServers(f *rule.Facts) []detector.Finding {
	latest := map[string]evidence.Setting{}
	for _, s := range f.Settings {
		if node := f.Node(s.Node); s.Origin == evidence.FromK3sServer && len(s.ClusterCIDRs) > 0 && node != nil && !capacity.Dead(node) {
			latest[s.Node] = s
		}
	}
	servers := slices.Sorted(maps.Keys(latest))
	var affected rule.Affected
	differ := false
	for _, name := range servers {
		ranges := latest[name].ClusterCIDRs
		differ = differ || !slices.Equal(ranges, latest[servers[0]].ClusterCIDRs)
		affected.Add(name, say.Quote(latest[name].Source, "%s runs with the pod range %s", name, ranges[0]))
	}
	if !differ {
		return nil
	}
	return f.Report(affected, detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("the servers %s run with different pod ranges, and only the one that holds the lease hands out subnets.",
			say.List(servers)),
		Details: []string{"Once a node has a subnet outside a server's range, that server exits whenever it takes the lease."},
	}, rule.Fix{
		Summary:  "Give every server the widest of these ranges, and restart them one at a time, and then the agents.",
		Commands: []rule.Command{rule.EditServerConfigs, rule.RestartServers},
		Caution:  "The range must hold every node's podCIDR.",
	})
}
