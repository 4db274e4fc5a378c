package addresses

import (
	"fmt"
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

var podCIDRUnassigned = rule.Detector{
	ID:        "podcidr-unassigned",
	Summary:   "A node has no podCIDR, so flannel cannot start on it.",
	Scenarios: []string{"cidr-exhaustion", "cidr-exhaustion-270", "node-churn"},
	Causes:    []detector.ID{"cidr-exhaustion", "cidr-mismatch"},
	Rules:     []rule.Rule{noIPv6},
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"no-podcidr", "allocation-off", "range-has-room"}, From: need.Any(need.PodCIDRs, need.FlannelLog),
		Signs: podcidr.Signs, Context: podcidr.Context, Find: findUnassigned,
	}},
}

func findUnassigned(f *rule.Facts) []detector.Finding {
	s, d := shortageOf(f), f.Distro()
	w, full := s.waiting, s.known && s.usage.Free == 0
	refused := len(w.Bare) > 0 && (full || len(w.Refusals) > 0)
	overdue := len(w.Bare) > len(w.Joining) || refused
	lacksNeededRange := w.Needed && overdue
	if len(w.Complaints) == 0 && !lacksNeededRange {
		waited := w.PastComplaints.Nodes()
		return f.Report(rule.Affected{Nodes: waited, Quotes: w.PastComplaints.Quotes()},
			detector.Finding{Severity: detector.Info, Message: rule.Earlier(say.Nodes(waited...) + " waited for a podCIDR")})
	}

	names := w.Names()
	found := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("%s no podCIDR, so the pod network cannot start there.", say.Have(names...)),
		Objects:  say.NodeRefs(names...),
		Evidence: slices.Concat(w.Complaints.Quotes(), w.BareQuotes()),
	}
	if w.Plugin != facts.Flannel && len(w.Complaints)+len(w.Refusals) == 0 && !full {
		found.Severity = detector.Warning
	}
	switch {
	case s.ranges.AllocationOff:
		found.Reason, found.Details = "allocation-off", []string{"The controller manager does not allocate podCIDRs."}
		found.Fixes = []detector.Fix{turnAllocationOn(d, s.ranges)}
	case full:
	case w.Seen > 1 && len(w.Bare) == w.Seen:
		found.Reason, found.Details = "allocation-off", []string{"No node has one, so the range is not used up."}
		found.PossibleCauses = []detector.PossibleCause{allocationOff, controllerDown}
		found.Fixes = []detector.Fix{turnAllocationOn(d, s.ranges)}
	case s.known && w.Whole:
		found.Reason = "range-has-room"
		found.Details = []string{fmt.Sprintf("The range has %s free, so it is not used up now.", say.Count(s.usage.Free, "subnet"))}
		found.PossibleCauses = []detector.PossibleCause{backingOff, controllerDown}
		found.Fixes = []detector.Fix{{
			Summary:     "Annotate the waiting nodes, so that the allocator tries them again at once.",
			Commands:    nudge(names),
			RehearsedBy: "cidr-exhaustion/delete-dead-node",
		}}
	// A flannel pod's message names the node, and k3s's does not.
	case w.SomeHaveOne(), d.IsRancher() && len(w.Complaints.With("node")) == 0:
		// k3s always allocates, and so does a cluster in which some node has a subnet.
		found.PossibleCauses = []detector.PossibleCause{usedUp, controllerDown, allocationOff}
	default:
		found.PossibleCauses = []detector.PossibleCause{allocationOff, usedUp, controllerDown}
	}
	return []detector.Finding{found}
}

var (
	usedUp = detector.PossibleCause{
		Detector: "cidr-exhaustion",
		Summary:  "The pod range is used up. Then only the newest nodes lack a podCIDR, and they have this event.",
		Command:  "kubectl get events -A --field-selector reason=CIDRNotAvailable",
	}
	backingOff = detector.PossibleCause{
		Summary: "The range was full, and the allocator has not yet tried these nodes again.",
		Command: usedUp.Command,
	}
	controllerDown = detector.PossibleCause{
		Summary: "The controller manager is not running. Then its lease, if it has one, is not being renewed.",
		Command: "kubectl -n kube-system get lease kube-controller-manager -o jsonpath='{.spec.renewTime}'",
	}
	allocationOff = detector.PossibleCause{
		Summary: "Allocation is off, as after kubeadm init without --pod-network-cidr. Then no node has a podCIDR.",
		Command: podcidr.ListCommand,
	}
)

func turnAllocationOn(d distro.Distribution, ranges capacity.Ranges) detector.Fix {
	podRange := "FLANNEL_NETWORK"
	if len(ranges.Pools) > 0 {
		podRange = ranges.Pools[0].Range.String()
	}
	commands := []string{d.EditOnServers(d.ControllerManagerConfig)}
	if d.IsRancher() {
		commands = []string{commands[0] + ": see kube-controller-manager-arg", d.RestartServers()}
	}
	return detector.Fix{
		Summary:  fmt.Sprintf("Run the controller manager with --allocate-node-cidrs=true and --cluster-cidr=%s.", podRange),
		Commands: append(commands, podcidr.ListCommand),
		Caution:  "The range must be the one in flannel's net-conf.json.",
	}
}

var noIPv6 = rule.Rule{
	Reason: "no-ipv6-podcidr",
	From:   need.Any(need.PodCIDRs, need.FlannelLog),
	// Older flannels panic on the missing range, and only the stack shows where.
	Signs: []evidence.Sign{{ID: "ipv6-podcidr-missing", Phrases: []string{"missing IPv6 address on n.Spec.PodCIDRs", "/ip.FromIP6Net("}}},
	Now: func(f *rule.Facts, _ message.Message) rule.State {
		return rule.GoneIf(f.HasAll(evidence.NodeList) && !slices.ContainsFunc(f.Nodes, lacksIPv6))
	},
	Passed:   []rule.Ending{rule.After(facts.FlannelUp), rule.WriterRecovered},
	Severity: detector.Error,
	Says:     "flannel on {{nodes}} runs dual stack, and fails on a Node that has no IPv6 podCIDR.",
	Said:     "flannel on {{nodes}} failed on a Node that had no IPv6 podCIDR",
	Details:  []string{"A Node's podCIDRs cannot be changed, so one that joined before IPv6 was added never gets a second."},
	Fixes: []rule.Fix{{
		Summary:  "Remove the IPv6 range, or register each Node that has one podCIDR again: drain it, delete it, and reboot it.",
		Commands: []rule.Command{rule.Run("kubectl get nodes -o custom-columns=NAME:.metadata.name,PODCIDRS:.spec.podCIDRs")},
		Caution:  "k3s supports dual stack only from a cluster's first start. Deleting a server's Node also removes it from etcd.",
	}},
}

func lacksIPv6(node evidence.Node) bool {
	return !slices.ContainsFunc(node.PodCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() })
}
