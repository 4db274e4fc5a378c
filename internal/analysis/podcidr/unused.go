package podcidr

import (
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// worksWithout reports whether no node has a podCIDR and none needs one, as when flannel leases subnets from etcd.
// The flannel in k3s has no such mode.
func worksWithout(ev *evidence.Evidence) bool {
	d := distro.Of(ev)
	if isK3s := !d.Assumed && d.IsK3s(); isK3s || slices.ContainsFunc(ev.Nodes, func(node evidence.Node) bool { return len(node.PodCIDRs) > 0 }) {
		return false
	}
	var leased []netip.Prefix
	for _, host := range ev.Hosts {
		if host.SubnetEnv != nil {
			leased = append(leased, host.SubnetEnv.Subnets...)
		}
	}
	nodes := facts.Nodes(ev)
	return ev.FlannelStore != nil || slices.ContainsFunc(ev.Pods, func(pod evidence.Pod) bool {
		if !pod.Ready || len(pod.IPs) == 0 || pod.HostNetwork {
			return false
		}
		// A table does not say which pods use the host's network, but their addresses do.
		node := nodes[pod.Node]
		hasOwnAddress := node != nil && len(node.InternalIPs) > 0 && !slices.Contains(slices.Concat(node.InternalIPs, node.ExternalIPs), pod.IPs[0])
		return hasOwnAddress || slices.ContainsFunc(leased, func(subnet netip.Prefix) bool { return subnet.Contains(pod.IPs[0]) })
	})
}
