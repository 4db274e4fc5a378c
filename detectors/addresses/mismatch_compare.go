package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// comparison holds the ranges that each source states, to find mismatches that nothing logs.
type comparison struct {
	f      *rule.Facts
	ranges capacity.Ranges
	// podRanges is empty when only flannel states a range.
	podRanges []netip.Prefix
	flannel   *evidence.Setting
	held      []netip.Prefix
	plugin    facts.Plugin
	// These are known only of a running cluster.
	rangeHoldsAllNodes, flannelHoldsAllNodes bool
}

var comparisonOf = rule.Once(func(f *rule.Facts) comparison {
	c := comparison{f: f, ranges: rangesOf(f), held: capacity.Held(f.Nodes), plugin: facts.PluginOf(f.Evidence)}
	if c.ranges.Origin != evidence.FromFlannel {
		c.podRanges = c.ranges.Pods()
	}
	for i, s := range f.Settings {
		if s.Origin == evidence.FromFlannel && len(s.ClusterCIDRs) > 0 {
			c.flannel = &f.Settings[i]
		}
	}
	c.rangeHoldsAllNodes = c.holdsAllNodes(c.podRanges)
	c.flannelHoldsAllNodes = c.flannel != nil && c.holdsAllNodes(c.flannel.ClusterCIDRs)
	return c
})

func (c comparison) findings() []detector.Finding {
	return slices.Concat(c.nodesAgainstRange(), c.flannelAgainstCluster(), c.subnetFiles())
}

// outside reports whether, for one of the subnets, there are ranges of its family and none contains it.
func outside(ranges []netip.Prefix, subnets ...netip.Prefix) bool {
	return slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool {
		return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return isIPv4(r) == isIPv4(subnet) }) &&
			!slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return capacity.Contains(r, subnet) })
	})
}

func quoteRange(ranges capacity.Ranges, pods ...netip.Prefix) evidence.Quote {
	return say.Quote(ranges.Source, "pod range %s", say.List(pods))
}

func (c comparison) nodesOutside(ranges []netip.Prefix) (stray rule.Affected) {
	for _, node := range c.f.Nodes {
		if at := slices.IndexFunc(node.PodCIDRs, func(subnet netip.Prefix) bool { return outside(ranges, subnet) }); at >= 0 {
			stray.Add(node.Name, say.Quote(node.Source, "Node %s has podCIDR %s", node.Name, node.PodCIDRs[at]))
		}
	}
	return stray
}

func (c comparison) holdsAllNodes(ranges []netip.Prefix) bool {
	return c.f.Live() && c.f.HasAll(evidence.NodeList) && len(ranges) > 0 && len(c.nodesOutside(ranges).Nodes) == 0
}

func (c comparison) nodesAgainstRange() []detector.Finding {
	stray := c.nodesOutside(c.podRanges)
	// Managed clusters add ranges of which kube-proxy is not told.
	mayBeManaged := c.ranges.Origin == evidence.FromKubeProxy && c.plugin != facts.Flannel
	if c.ranges.AllocationOff || mayBeManaged {
		return nil
	}
	return c.f.Report(stray, detector.Finding{
		Reason:   outsideRangeReason,
		Severity: detector.Warning,
		Message: fmt.Sprintf("%s a podCIDR outside the pod range %s; a controller manager with that range cannot start.",
			say.Have(stray.Nodes...), say.List(c.podRanges)),
		Evidence: []evidence.Quote{quoteRange(c.ranges, c.podRanges...)},
	}, restoreRange...)
}

func (c comparison) flannelAgainstCluster() []detector.Finding {
	if c.flannel == nil || c.plugin != facts.Flannel || c.f.FlannelStore != nil {
		return nil
	}
	network := say.List(c.flannel.ClusterCIDRs)
	found := detector.Finding{Evidence: []evidence.Quote{say.Quote(c.flannel.Source, "flannel network %s", network)}}
	stray := c.nodesOutside(c.flannel.ClusterCIDRs)
	switch {
	case len(stray.Nodes) > 0:
		found.Reason, found.Severity = outsideFlannelReason, detector.Error
		found.Message = fmt.Sprintf("%s a podCIDR outside flannel's network %s.", say.Have(stray.Nodes...), network)
	case outside(c.flannel.ClusterCIDRs, c.podRanges...):
		found.Reason, found.Severity = "range-outside-flannel", detector.Warning
		found.Message = fmt.Sprintf("flannel's network %s does not contain the pod range %s, so flannel cannot serve every node.",
			network, say.List(c.podRanges))
		stray.Quotes = []evidence.Quote{quoteRange(c.ranges, c.podRanges...)}
	}
	return c.f.Report(stray, found, c.alignFlannel())
}

// flannelIsBuiltIn is true on k3s, whose flannel has no config of its own.
func (c comparison) flannelIsBuiltIn() bool {
	d := c.f.Distro()
	return c.flannel == nil && !d.FlannelInPods() && !d.Assumed
}

func (c comparison) alignFlannel() rule.Fix {
	podRange := cmp.Or(say.List(c.podRanges), "the cluster's pod range")
	if c.flannelIsBuiltIn() {
		return rule.Fix{
			Summary:  "Restart k3s on the nodes, which take " + podRange + " from the server only as they start.",
			Commands: []rule.Command{rule.RestartFlannel},
		}
	}
	return rule.Fix{
		Summary: "Set Network in flannel's net-conf.json to " + podRange + ", and restart flannel on every node." +
			"{{if distro.Assumed}} On k3s, restarting the agent does both.{{end}}",
		Commands: []rule.Command{
			rule.Run("{{distro.EditFlannelConfig}}"), rule.Run("kubectl delete pod -A -l 'k8s-app in (flannel,canal)'"),
		},
	}
}

// subnetFiles compares each subnet.env with itself, its node and the cluster.
func (c comparison) subnetFiles() []detector.Finding {
	wrong := detector.Finding{Reason: "subnet-env-wrong", Severity: detector.Error}
	narrow := detector.Finding{Reason: "subnet-env-narrow", Severity: detector.Warning}
	var wrongOn, narrowOn rule.Affected
	for _, host := range c.f.Hosts {
		env, node := host.SubnetEnv, c.f.Node(host.Node)
		if env == nil || len(env.Subnets) == 0 {
			continue
		}
		quote := say.Quote(env.Source, "FLANNEL_NETWORK=%s FLANNEL_SUBNET=%s", say.List(env.Networks), say.List(env.Subnets))
		if fault := c.faultOf(env, node); fault != "" {
			wrong.Message = cmp.Or(wrong.Message, fmt.Sprintf("in the subnet.env of %s, %s.", say.Nodes(host.Node), fault))
			wrongOn.Add(host.Node, quote)
		} else if node != nil && outside(env.Networks, c.podRanges...) {
			narrowOn.Add(host.Node, quote)
		}
	}
	if len(say.Names(wrongOn.Nodes)) > 1 {
		wrong.Details = []string{"The file is wrong on " + say.Nodes(wrongOn.Nodes...) + "."}
	}
	narrow.Message = fmt.Sprintf("flannel on %s runs with a network that does not cover the pod range %s, "+
		"so traffic to the rest of the range is masqueraded.", say.Nodes(narrowOn.Nodes...), say.List(c.podRanges))
	rewrite := []rule.Fix{{
		Summary:  "If the file was written by hand, restart flannel, which writes it again.",
		Commands: []rule.Command{rule.RestartFlannel},
		Caution:  "Pods that started with the wrong subnet must then be deleted.",
	}}
	if !c.flannelIsBuiltIn() {
		rewrite = append(rewrite, c.alignFlannel())
	}
	return append(c.f.Report(wrongOn, wrong, rewrite...), c.f.Report(narrowOn, narrow, c.alignFlannel())...)
}

func (c comparison) faultOf(env *evidence.SubnetEnv, node *evidence.Node) string {
	inNetwork := func(podCIDR netip.Prefix) bool { return !outside(env.Networks, podCIDR) }
	for _, subnet := range env.Subnets {
		switch {
		case outside(env.Networks, subnet):
			return fmt.Sprintf("the subnet %s is outside flannel's network %s", subnet.Masked(), say.List(env.Networks))
		case c.f.FlannelStore != nil:
			// In etcd mode, flannel takes no notice of podCIDRs.
		case node != nil && outside(node.PodCIDRs, subnet):
			return fmt.Sprintf("the subnet %s is not the node's podCIDR, %s", subnet.Masked(), say.List(node.PodCIDRs))
		case outside(c.podRanges, subnet) && !slices.ContainsFunc(c.held, subnet.Overlaps):
			return fmt.Sprintf("the subnet %s is outside the pod range %s", subnet.Masked(), say.List(c.podRanges))
		case node == nil && len(c.held) > 0 && !slices.ContainsFunc(c.held, inNetwork):
			return fmt.Sprintf("the network %s contains no node's podCIDR", say.List(env.Networks))
		}
	}
	return ""
}
