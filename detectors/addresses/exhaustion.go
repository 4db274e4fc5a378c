package addresses

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var cidrExhaustion = rule.Detector{
	ID:        "cidr-exhaustion",
	Summary:   "The pod range has no subnet left, and a node waits for one.",
	Scenarios: []string{"cidr-exhaustion", "cidr-exhaustion-270", "node-churn"},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"range-full", "range-unused"}, From: need.Any(need.PodCIDRs, need.AllEvents, need.ServerLog),
		Signs: podcidr.Signs, Context: podcidr.Context, Find: findExhaustion,
	}},
	Undecided: func(f *rule.Facts) error {
		if s := shortageOf(f); s.waiting.Any() && (!s.waiting.Whole || !s.known) {
			return errors.New(
				"it needs the pod range and every node's podCIDR (kubectl get nodes -o json), or the controller manager's events")
		}
		return nil
	},
}

// leastBlock is the fewest subnets for which an exactly filled CIDR is unlikely to be chance.
const leastBlock = 16

// shortage is the evidence about how full the pod range is.
type shortage struct {
	ev      *evidence.Evidence
	waiting podcidr.Waiting
	ranges  capacity.Ranges
	nodes   int
	held    []netip.Prefix
	// pool is the tightest one, if known is set.
	pool  capacity.Pool
	usage capacity.Usage
	known bool
	// trusted is false for the copies of kube-proxy and flannel. They can be wrong, and do not show the node mask.
	trusted bool
}

var shortageOf = rule.Once(func(f *rule.Facts) shortage {
	s := shortage{ev: f.Evidence, waiting: podcidr.Read(f.Evidence), ranges: rangesOf(f)}
	s.nodes, s.held = facts.CountNodes(f.Evidence), capacity.Held(f.Nodes)
	s.pool, s.usage, s.known = s.ranges.Tightest(s.held)
	s.trusted = s.known && s.ranges.Origin != evidence.FromKubeProxy && s.ranges.Origin != evidence.FromFlannel
	return s
})

func (s shortage) usesPodCIDRs() bool { return s.waiting.Matters() && !s.ranges.AllocationOff }

func (s shortage) quotePool() []evidence.Quote {
	if !s.known {
		return nil
	}
	return []evidence.Quote{say.Quote(s.ranges.Source, "pod range %s in /%d subnets", s.pool.Range, s.pool.NodeMask)}
}

func findExhaustion(f *rule.Facts) []detector.Finding {
	s := shortageOf(f)
	switch severity, says := s.judge(); {
	case says != "" && !s.waiting.Matters():
		return []detector.Finding{s.harmless()}
	case says != "":
		return []detector.Finding{s.finding(severity, says)}
	case len(s.waiting.PastRefusals) > 0:
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  rule.Earlier("the allocator had no subnet for a node"),
			Evidence: s.waiting.PastRefusals.Quotes(),
		}}
	}
	return nil
}

// judge returns an empty message if the evidence does not show a full range.
func (s shortage) judge() (detector.Severity, string) {
	w, total := s.waiting, max(s.nodes, len(s.waiting.Bare))
	holds := fmt.Sprintf("%s holds %s", s.pool.Range, say.Count(s.usage.Capacity, "node subnet"))
	lacking := say.Have(w.Names()...) + " none"
	if len(w.Bare) > 0 {
		lacking = fmt.Sprintf("%d of %d nodes %s none", len(w.Bare), total, say.Agree(len(w.Bare), "has", "have"))
	}
	// A table of nodes shows no podCIDRs, but flannel needs one for each.
	onlyCounted := w.Seen == 0 && w.Plugin == facts.Flannel

	tooManyNodes := s.known && total > s.usage.Capacity
	switch {
	case s.ranges.AllocationOff && len(w.Refusals) == 0:
		return "", ""
	case s.known && s.usage.Free == 0 && w.Any():
		return detector.Error, fmt.Sprintf("%s and %s; %s.", holds, say.Agree(s.usage.Capacity, "it is taken", "all are taken"), lacking)
	case s.trusted && w.Whole:
		return "", ""
	case len(w.Refusals) > 0:
		says := fmt.Sprintf("the pod range has no subnet left for %s.", say.Nodes(w.Names()...))
		if s.trusted {
			says = fmt.Sprintf("%s, and none is left for %s.", holds, say.Nodes(w.Names()...))
		}
		// The node that takes the last subnet can be refused once too.
		if w.Refusals.Total() == 1 && len(w.Bare)+len(w.Complaints) == 0 {
			return detector.Warning, says
		}
		return detector.Error, says
	case tooManyNodes && (w.Any() || onlyCounted):
		severity := detector.Warning
		if w.Any() && s.trusted {
			severity = detector.Error
		}
		return severity, fmt.Sprintf("%s, but the cluster has %d nodes.", holds, total)
	case s.known && s.usage.Capacity == 1 && w.Any():
		return detector.Warning, fmt.Sprintf("%s, which the first node takes; %s none.", holds, say.Have(w.Names()...))
	}
	if block, full := filledBlock(s.held); full && !s.known && len(w.Bare) > 0 {
		return detector.Warning, fmt.Sprintf(
			"the nodes' subnets fill %s exactly, which is probably the whole pod range; %s.", block, lacking)
	}
	return "", ""
}

// filledBlock returns the CIDR that the IPv4 subnets fill with no gap, if there is one.
func filledBlock(held []netip.Prefix) (netip.Prefix, bool) {
	held = lists.Filter(held, isIPv4)
	if len(held) < leastBlock {
		return netip.Prefix{}, false
	}
	pool := capacity.Pool{Range: held[0], NodeMask: held[0].Bits()}
	for _, subnet := range held {
		for !capacity.Contains(pool.Range, subnet) {
			pool.Range = capacity.Doubled(pool.Range)
		}
	}
	return pool.Range, pool.Use(held).Free == 0
}

func (s shortage) finding(severity detector.Severity, says string) detector.Finding {
	names := s.waiting.Names()
	found := detector.Finding{Severity: severity, Message: says, Objects: say.NodeRefs(names...)}
	// A complaint links this finding to its symptom when no node is named, so one comes before the quotes that may be cut.
	complaints := s.waiting.Complaints.Quotes()
	first := min(1, len(complaints))
	found.Evidence = slices.Concat(s.quotePool(), complaints[:first], s.waiting.Refusals.Quotes(), s.waiting.BareQuotes(),
		complaints[first:])

	if s.waiting.Plugin == facts.UnknownPlugin && len(s.waiting.Complaints) == 0 {
		found.Details = append(found.Details, "Some network plugins, such as Calico, Cilium and the clouds' own, usually ignore podCIDRs. "+
			"The evidence does not show which one runs: if pods start on the node, this does no harm.")
	}
	dead := s.describeWaste(&found)

	short := max(1, len(names), len(s.waiting.Bare))
	if s.known && s.waiting.Seen == 0 {
		short = max(short, s.nodes-s.usage.Capacity)
	}
	if s.mayHaveDeadHolder() {
		found.Fixes = append(found.Fixes, s.freeSubnets(dead, names, short))
	}
	if s.known {
		// Subnets that look free are held by nodes whose podCIDRs were not seen.
		s.adviseWidening(&found, short+s.usage.Free)
	}
	found.Fixes = append(found.Fixes, s.rebuild(max(s.nodes, s.usage.Capacity+short)))
	return found
}

// mayHaveDeadHolder is false if the evidence shows that no subnet can be freed without deleting a Node that works.
func (s shortage) mayHaveDeadHolder() bool {
	hasDeadHolder := slices.ContainsFunc(s.ev.Nodes, func(node evidence.Node) bool {
		return capacity.Dead(&node) && (len(node.PodCIDRs) > 0 || !node.PodCIDRsSeen)
	})
	sawEveryStatus := facts.Complete(s.ev, evidence.NodeList) &&
		!slices.ContainsFunc(s.ev.Nodes, func(node evidence.Node) bool { return node.Readiness == "" })
	// The first server takes the only subnet.
	hasOneSubnet := s.known && s.usage.Capacity <= 1
	mayHaveUnseenOne := !sawEveryStatus && !hasOneSubnet
	return hasDeadHolder || mayHaveUnseenOne
}

func (s shortage) freeSubnets(dead []evidence.Node, names []string, short int) detector.Fix {
	fix := s.deleteDead(dead, short)
	fix.Summary += " Then annotate the waiting nodes, or the allocator may not try them again for many minutes."
	fix.Commands = append(fix.Commands, nudge(names)...)
	fix.RehearsedBy = say.Agree(short, "cidr-exhaustion/delete-dead-node", "cidr-exhaustion-270/delete-dead-nodes")
	// The operator's end-to-end test runs these commands, in the form that has nothing left to fill in.
	if len(names) > 0 && !strings.Contains(strings.Join(fix.Commands, " "), "DEAD_NODE") {
		fix.TestedBy = "cidr-exhaustion-270/delete-dead-nodes"
	}
	return fix
}

func (s shortage) harmless() detector.Finding {
	return detector.Finding{
		Reason:   "range-unused",
		Severity: detector.Info,
		Message: "the pod range has no subnet left, but the network plugin is not flannel, " +
			"and usually takes pods' addresses from its own pools.",
		Objects:  say.NodeRefs(s.waiting.Names()...),
		Evidence: slices.Concat(s.waiting.Refusals.Quotes(), s.waiting.BareQuotes()),
		Fixes: []detector.Fix{{
			Summary: "To stop the events, run the controller manager with --allocate-node-cidrs=false.",
			Caution: "Not if the plugin reads podCIDRs, as Calico does with host-local IPAM and Cilium with ipam=kubernetes.",
		}},
	}
}

var cidrHeadroom = rule.Detector{
	ID:        "cidr-headroom",
	Summary:   "The pod range is nearly or just full, and no node waits yet.",
	Scenarios: []string{"cidr-exhaustion"},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"range-nearly-full", "leases-nearly-full", "range-too-small"},
		From:    need.OfNodes("the pod range and every node's podCIDR (kubectl get nodes -o json)", canCountSubnets),
		Context: slices.Concat(podcidr.Signs, podcidr.Context),
		Find:    findLowHeadroom,
	}},
}

func isNearlyFull(usage capacity.Usage) bool {
	const percent = 80
	return 100*usage.Taken >= percent*usage.Capacity
}

// canCountSubnets also holds where there is nothing to count, since nodes get no podCIDRs or need none.
func canCountSubnets(ev *evidence.Evidence) bool {
	s := shortageOf(rule.NewFacts(ev))
	if _, hasStore := capacity.LeasesOf(ev.FlannelStore); hasStore || !s.usesPodCIDRs() {
		return true
	}
	allSeen := s.waiting.Seen > 0 && s.waiting.Seen == len(ev.Nodes)
	missesNodes := facts.Live(ev) && !s.waiting.Whole
	return s.known && allSeen && !missesNodes
}

func findLowHeadroom(f *rule.Facts) (findings []detector.Finding) {
	if leases, hasStore := capacity.LeasesOf(f.FlannelStore); hasStore && isNearlyFull(leases.Usage) {
		findings = append(findings, leasesNearlyFull(f.FlannelStore, leases))
	}
	s := shortageOf(f)
	// Once a node waits on a full range, cidr-exhaustion says all this.
	outnumbered := s.usage.Taken == 0 && s.nodes > s.usage.Capacity
	exhausted := s.waiting.Any() && (s.usage.Free == 0 || outnumbered)
	ready := lists.Filter(f.Nodes, func(node evidence.Node) bool { return node.Readiness == evidence.Ready })
	switch {
	case !s.known || exhausted || !s.usesPodCIDRs():
	// If more nodes are Ready than fit, either the cluster does not use this range, or cidr-exhaustion reports it.
	case s.usage.Taken == 0 && s.usage.Capacity <= 1 && s.trusted && len(ready) <= s.usage.Capacity:
		findings = append(findings, s.tooSmall())
	case s.usage.Taken > 0 && isNearlyFull(s.usage):
		findings = append(findings, s.nearlyFull())
	}
	return findings
}

// tooSmall needs no list of Nodes, because the range is too small for any cluster of two.
func (s shortage) tooSmall() detector.Finding {
	const advisedSubnets = 16
	says := "the pod range %s holds only 1 node subnet of /%d, so a second node gets no podCIDR and cannot run pods."
	if s.usage.Capacity == 0 {
		says = "outside the service range, the pod range %s holds no node subnet of /%d, so no node gets a podCIDR."
	}
	return s.warn(advisedSubnets, detector.Finding{
		Reason:  "range-too-small",
		Message: fmt.Sprintf(says, s.pool.Range, s.pool.NodeMask),
		Details: []string{"The range is for the whole cluster, and each node takes one subnet of it."},
	})
}

// warn completes a warning. It advises a wider range with so many free subnets or, if there is none, a new cluster.
func (s shortage) warn(free int, found detector.Finding) detector.Finding {
	found.Severity, found.Evidence = detector.Warning, s.quotePool()
	if !s.adviseWidening(&found, free) {
		found.Fixes = append(found.Fixes, s.rebuild(s.usage.Capacity))
	}
	return found
}

func (s shortage) nearlyFull() detector.Finding {
	outlook := fmt.Sprintf("only %s can join", say.Count(s.usage.Free, "more node"))
	if s.usage.Free == 0 {
		outlook = "the next node to join will get none"
	}
	found := detector.Finding{Message: fmt.Sprintf("%s holds %s, with %d taken and %d free; %s.",
		s.pool.Range, say.Count(s.usage.Capacity, "node subnet"), s.usage.Taken, s.usage.Free, outlook)}
	if dead := s.describeWaste(&found); len(dead) > 0 {
		fix := s.deleteDead(dead, len(dead))
		fix.Summary = "Delete the Nodes that are permanently gone. Each frees one subnet."
		fix.RehearsedBy = "node-churn/delete-dead-nodes"
		found.Fixes = []detector.Fix{fix}
	}
	return s.warn(s.usage.Free+1, found)
}

func leasesNearlyFull(store *evidence.FlannelStore, leases capacity.Leases) detector.Finding {
	return detector.Finding{
		Reason:   "leases-nearly-full",
		Severity: detector.Warning,
		Message: fmt.Sprintf("flannel's range in etcd, %s to %s, holds %s, with %d taken and %d free.",
			leases.First, leases.Last, say.Count(leases.Capacity, "lease"), leases.Taken, leases.Free),
		Evidence: []evidence.Quote{quoteNetwork(store)},
		Fixes: []detector.Fix{{
			Summary:     "Widen Network, SubnetMin or SubnetMax in flannel's config before more hosts join.",
			Commands:    []string{"etcdctl get " + configKey},
			Caution:     "The wider range must contain every existing lease, and no other network that the hosts reach.",
			RehearsedBy: "flannel-out-of-subnets/widen-range",
		}},
	}
}
