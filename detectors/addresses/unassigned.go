package addresses

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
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
	ev, d := f.Evidence, f.Distro()
	w, ranges := podcidr.Read(ev), capacity.RangesOf(ev)
	_, usage, known := ranges.Tightest(capacity.Held(ev.Nodes))
	full := known && usage.Free == 0

	refused := len(w.Bare) > 0 && (full || len(w.Refusals) > 0)
	overdue := len(w.Bare) > len(w.Joining) || refused
	switch {
	case len(w.Complaints) > 0 || w.Needed && overdue:
	case len(w.PastComplaints) > 0:
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  fmt.Sprintf("%s once waited for a podCIDR, but not now.", say.Nodes(message.Nodes(w.PastComplaints)...)),
			Objects:  say.NodeRefs(message.Nodes(w.PastComplaints)...),
			Evidence: message.Quotes(w.PastComplaints),
		}}
	default:
		return nil
	}

	names := w.Names()
	found := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("%s no podCIDR, so the pod network cannot start there.", say.Have(names...)),
		Objects:  say.NodeRefs(names...),
		Evidence: message.Few(slices.Concat(message.Quotes(w.Complaints), w.BareQuotes())),
	}
	if w.Plugin != facts.Flannel && len(w.Complaints)+len(w.Refusals) == 0 && !full {
		found.Severity = detector.Warning
	}
	switch {
	case ranges.AllocationOff:
		found.Reason, found.Details = "allocation-off", []string{"The controller manager does not allocate podCIDRs."}
		found.Fixes = []detector.Fix{turnAllocationOn(d, ranges)}
	case full:
	case w.Seen > 1 && len(w.Bare) == w.Seen:
		found.Reason, found.Details = "allocation-off", []string{"No node has one, so the range is not used up."}
		found.PossibleCauses = []detector.PossibleCause{allocationOff, controllerDown}
		found.Fixes = []detector.Fix{turnAllocationOn(d, ranges)}
	case known && w.Whole:
		found.Reason = "range-has-room"
		found.Details = []string{fmt.Sprintf("The range has %s free, so it is not used up now.", say.Count(usage.Free, "subnet"))}
		found.PossibleCauses = []detector.PossibleCause{backingOff, controllerDown}
		found.Fixes = []detector.Fix{{
			Summary:     "Update the waiting nodes, so that the allocator tries them again at once.",
			Commands:    podcidr.Nudge(names),
			RehearsedBy: "cidr-exhaustion/delete-dead-node",
		}}
	case w.SomeHaveOne(), d.IsRancher() && !fromFlannelPod(w.Complaints):
		// k3s always allocates, and so does a cluster in which some node has a subnet.
		found.PossibleCauses = []detector.PossibleCause{usedUp, controllerDown, allocationOff}
	default:
		found.PossibleCauses = []detector.PossibleCause{allocationOff, usedUp, controllerDown}
	}
	return []detector.Finding{found}
}

// fromFlannelPod holds for flannel's own message, which names the node. k3s's does not.
func fromFlannelPod(complaints []detector.Message) bool {
	return len(message.With("node", complaints)) > 0
}

var (
	usedUp = detector.PossibleCause{
		Detector: "cidr-exhaustion",
		Summary:  "The pod range is used up. Then only the newest nodes lack a podCIDR, and they have this event.",
		Command:  "kubectl get events -A --field-selector reason=CIDRNotAvailable",
	}
	backingOff = detector.PossibleCause{
		Summary: "The range was full, and the allocator has not yet tried these nodes again.",
		Command: "kubectl get events -A --field-selector reason=CIDRNotAvailable",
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
