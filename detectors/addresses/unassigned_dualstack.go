package addresses

import (
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var noIPv6 = rule.Rule{
	Reason: "no-ipv6-podcidr",
	From:   need.Any(need.PodCIDRs, need.FlannelLog),
	// Older flannels panic on the missing range, and only the stack shows where.
	Signs: []evidence.Sign{{ID: "ipv6-podcidr-missing", Phrases: []string{"missing IPv6 address on n.Spec.PodCIDRs", "/ip.FromIP6Net("}}},
	Now: func(f *rule.Facts, _ detector.Message) rule.State {
		if facts.Complete(f.Evidence, evidence.NodeList) && !slices.ContainsFunc(f.Nodes, lacksIPv6) {
			return rule.Gone
		}
		return rule.Unknown
	},
	Passed:   []rule.Ending{rule.After(facts.FlannelUp), rule.WriterRecovered},
	Severity: detector.Error,
	Says:     "flannel on {{nodes}} runs dual stack, and fails on a Node that has no IPv6 podCIDR.",
	Said:     "flannel on {{nodes}} once failed on a Node that had no IPv6 podCIDR.",
	Details:  []string{"A Node's podCIDRs cannot be changed, so one that joined before IPv6 was added never gets a second."},
	Fixes: []rule.Fix{{
		Summary:  "Take the IPv6 range out again, or have each Node with one podCIDR join anew: drain it, delete it, and reboot it.",
		Commands: []rule.Command{rule.Run("kubectl get nodes -o custom-columns=NAME:.metadata.name,PODCIDRS:.spec.podCIDRs")},
		Caution:  "k3s supports dual stack only from a cluster's first start. Deleting a server's Node also removes it from etcd.",
	}},
}

func lacksIPv6(node evidence.Node) bool {
	return !slices.ContainsFunc(node.PodCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() })
}
