package addresses

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var addressOutsideRange = rule.Detector{
	ID:      "address-outside-range",
	Summary: "Services or pods keep addresses from a range that the cluster no longer has.",
	Causes:  []detector.ID{"cidr-mismatch", "stale-cni-bridge"},
	// The pod range and the bridge have nothing to do with the addresses of Services.
	Explains: func(_, symptom detector.Finding) bool { return symptom.Reason == podOutside },
	Rules:    []rule.Rule{serviceOutside},
	Checks:   []rule.Check{{Reasons: []detector.Reason{podOutside}, Context: facts.PluginSigns, Find: findPodsOutside}},
}

const podOutside detector.Reason = "pod"

// The rule needs the API server's message, because ServiceCIDR objects can add ranges that no setting shows.
var serviceOutside = rule.Rule{
	Reason: "service",
	From:   need.NodeLogOrEvents,
	Signs: []evidence.Sign{{
		ID: "service-outside-range",
		Phrases: []string{
			"is not within the service CIDR", "is not within any service CIDR", "is not within any configured Service CIDR",
		},
		Details: rule.Details(
			`luster ?IP (?:\[IPv[46]\]: ?)?(?P<address>[\da-f]*[.:][\da-f.:]+) `,
			`within the service CIDR (?P<range>[\da-f.:]+/\d+)`,
		),
	}},
	// Kubernetes 1.17.0 also logs this for addresses that are inside the range.
	When: func(_ *rule.Facts, msg message.Message) bool { return !prefixIn(msg, "range").Contains(addressIn(msg)) },
	Now:  serviceStillOutside,
	// The API server checks all Services every three minutes.
	Passed:   []rule.Ending{logs.StoppedFor(10 * time.Minute)},
	Severity: detector.Warning,
	Says: "the service range{{with .range}} {{.}}{{end}} does not contain the addresses of some Services{{with .address}}: {{.}}{{end}}. " +
		"The range was probably changed after they were created, or the servers have different ranges.",
	Said: "some Services had addresses outside the service range",
	Fixes: []rule.Fix{{
		Summary: "Give every server the service range that the cluster was created with, and restart them. " +
			"The address of the Service `kubernetes` is usually the first in that range.",
		Commands: []rule.Command{rule.Run("kubectl get services -A")},
		Caution:  "Services that were created since the change are then outside the range, and must be created again.",
	}, {
		Summary: "Or, if you need the new range, build a new cluster with it and move the workloads.",
		Caution: "Creating the Services again is not enough. " +
			"The DNS address of every kubelet and pod, and the API server's certificate, also depend on the range.",
	}},
}

func serviceStillOutside(f *rule.Facts, msg message.Message) rule.State {
	address := addressIn(msg)
	return rule.GoneIf(f.Live() && f.HasAll(evidence.ServiceList) && address.IsValid() && !serviceAddresses(f)[address])
}

var serviceAddresses = rule.Once(func(f *rule.Facts) map[netip.Addr]bool {
	addresses := map[netip.Addr]bool{}
	for _, service := range f.Services {
		for _, address := range service.ClusterIPs {
			addresses[address] = true
		}
	}
	return addresses
})

// findPodsOutside finds running pods that stayed in the old range when their node moved to the new one.
// Only flannel is sure to take pods' addresses from the podCIDR, and a pasted table does not show which pods use the host's network.
func findPodsOutside(f *rule.Facts) []detector.Finding {
	if !f.Live() || f.FlannelStore != nil || facts.PluginOf(f.Evidence) != facts.Flannel {
		return nil
	}
	ranges := rangesOf(f).Pods()
	isOutside := func(address netip.Addr) bool { return outside(ranges, facts.Single(address)) }
	// A podCIDR or a subnet.env that is still outside the range is cidr-mismatch.
	hasMoved := func(node *evidence.Node) bool {
		if node == nil || node.Flannel == nil || capacity.Dead(node) || len(node.PodCIDRs) == 0 {
			return false
		}
		subnets := node.PodCIDRs
		if host := f.Host(node.Name); host != nil && host.SubnetEnv != nil {
			subnets = slices.Concat(subnets, host.SubnetEnv.Subnets)
		}
		return !slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return isOutside(subnet.Addr()) })
	}
	isFromFlannel := addressedByFlannel(f)
	var stray rule.Affected
	for i := range f.Pods {
		pod := &f.Pods[i]
		hasOwnAddress := pod.Status == "Running" && !pod.HostNetwork && len(pod.IPs) > 0
		if hasOwnAddress && isOutside(pod.IPs[0]) && hasMoved(f.Node(pod.Node)) && isFromFlannel(pod) {
			stray.Add(pod.Node, say.Quote(pod.Source, "%s has %s", pod.Ref(), pod.IPs[0]))
		}
	}
	count := len(stray.Quotes)
	says := fmt.Sprintf("the pod range %s does not contain the %s of %s on %s, so other nodes have no route there.",
		say.List(ranges), say.Agree(count, "address", "addresses"), say.Count(count, "running pod"), say.Nodes(stray.Nodes...))
	return f.Report(stray, detector.Finding{Severity: detector.Warning, Message: says}, renumberPods)
}

// addressedByFlannel returns a test of whether a pod has its address from an earlier subnet of flannel, and not from another plugin.
// The pod must have an address and a known Node.
func addressedByFlannel(f *rule.Facts) func(*evidence.Pod) bool {
	hasSecondPlugin := slices.ContainsFunc(f.Pods, func(pod evidence.Pod) bool {
		return strings.Contains(pod.Name, "multus") || facts.IsOtherPluginPod(pod)
	})
	// Canal's Calico annotates the Nodes, but takes addresses from the podCIDR.
	runsFlannelPods := slices.ContainsFunc(f.Pods, facts.IsFlannelPod)
	return func(pod *evidence.Pod) bool {
		if host := f.Host(pod.Node); host != nil && anyContains(addressesOn(host, k3s.PodBridge), pod.IPs[0]) {
			return true
		}
		node := f.Node(pod.Node)
		isCanal := runsFlannelPods && node.OtherCNI == "calico"
		onlyFlannel := !hasSecondPlugin && (node.OtherCNI == "" || isCanal)
		// A podCIDR cannot be edited, so a pod from an earlier subnet is older than its Node.
		return onlyFlannel && pod.Created.Before(node.Created)
	}
}

var renumberPods = rule.Fix{
	Summary:  "Drain and reboot the node. Its pods then get addresses from the current subnet.",
	Commands: []rule.Command{rule.Drain, rule.Reboot, rule.Uncordon},
	InTurn:   true,
	Caution:  distro.DrainCaution + " If new pods get such addresses too, check subnet.env and the files in {{distro.CNIConfDir}}.",
}
