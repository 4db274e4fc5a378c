package podcidr

import (
	"net/netip"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// ObservedAt is the time of the evidence. For a saved list, the newest heartbeat is close enough.
func ObservedAt(ev *evidence.Evidence) time.Time {
	now := ev.CollectedAt
	for _, node := range ev.Nodes {
		if beat := node.LastHeartbeat; !facts.Live(ev) && beat.After(now) {
			now = beat
		}
	}
	return now
}

// Disposable reports whether a dead node may be deleted: it is no server, has no local volumes, and its kubelet is silent.
func Disposable(node *evidence.Node) bool {
	stillReports := node.Readiness == evidence.NotReady && !node.LastHeartbeat.IsZero()
	return !node.Server && len(node.LocalVolumes) == 0 && !stillReports
}

// FreshPool chooses the IPv4 range of a new cluster with room for four times as many nodes.
func FreshPool(ev *evidence.Evidence, pool capacity.Pool, nodes int) (capacity.Pool, bool) {
	if !pool.Range.Addr().Is4() {
		return capacity.Pool{}, false
	}
	bits := 16
	for bits > 10 && 1<<(capacity.DefaultMaskIPv4-bits) < 4*nodes {
		bits--
	}
	// The old cluster runs on while workloads move, and the new one gets a default service range.
	taken := slices.Concat(NetworksInUse(ev), pool.Services,
		[]netip.Prefix{pool.Range, k3s.PodRange(), k3s.ServiceRange(), kubeadmServices})
	candidates := capacity.Pool{Range: netip.MustParsePrefix("10.0.0.0/8"), NodeMask: bits}
	above, _ := candidates.Span(k3s.ServiceRange())
	for i := above.Last; i < candidates.Subnets(); i++ {
		fresh := capacity.Pool{Range: candidates.Subnet(i), NodeMask: capacity.DefaultMaskIPv4}
		if !slices.ContainsFunc(taken, fresh.Range.Overlaps) {
			return fresh, true
		}
	}
	return capacity.Pool{}, false
}

var kubeadmServices = netip.MustParsePrefix("10.96.0.0/12")

// NetworksInUse returns the networks outside the cluster that its hosts are seen to reach.
func NetworksInUse(ev *evidence.Evidence) []netip.Prefix {
	var networks []netip.Prefix
	add := func(device string, network netip.Prefix) {
		// Shorter prefixes are default routes, or a VPN's two halves of one.
		if network.Bits() >= 8 && !facts.IsPodDevice(device) {
			networks = append(networks, network.Masked())
		}
	}
	for _, host := range ev.Hosts {
		for _, device := range host.Interfaces {
			for _, address := range device.Addresses {
				add(device.Name, address)
			}
		}
		for _, route := range host.Routes {
			add(route.Device, route.Destination)
		}
	}
	for _, node := range ev.Nodes {
		for _, address := range slices.Concat(node.InternalIPs, node.ExternalIPs) {
			add("", facts.Single(address))
		}
	}
	return lists.Unique(networks)
}
