package capacity

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Ranges are a cluster's address ranges, as far as the evidence shows them.
type Ranges struct {
	// Pools has one pool for each address family. It is empty if no pod range was seen.
	Pools    []Pool
	Services []netip.Prefix
	// Source and Origin say where the pod range was read.
	Source evidence.Source
	Origin evidence.SettingOrigin
	// AllocationOff means that the controller manager was seen not to hand out subnets.
	AllocationOff bool
}

// byAuthority ranks the places that state ranges. kube-proxy and flannel hold
// only copies of what the controller manager is told.
var byAuthority = []evidence.SettingOrigin{
	evidence.FromUser, evidence.FromControllerManager, evidence.FromK3sServer, evidence.FromK3sConfig,
	evidence.FromKubeadm, evidence.FromKubeProxy, evidence.FromFlannel,
}

// RangesOf takes each value from the most authoritative place that states it.
// A node mask that is stated nowhere is the nodes' commonest, or the default.
func RangesOf(ev *evidence.Evidence) Ranges {
	var (
		ranges       Ranges
		pods         []netip.Prefix
		mask4, mask6 int
		allocates    *bool
	)
	for _, origin := range byAuthority {
		// A log can hold several starts, and the last one counts.
		for _, s := range slices.Backward(ev.Settings) {
			if s.Origin != origin {
				continue
			}
			if len(pods) == 0 && len(s.ClusterCIDRs) > 0 {
				pods, ranges.Source, ranges.Origin = s.ClusterCIDRs, s.Source, s.Origin
			}
			if len(ranges.Services) == 0 {
				ranges.Services = s.ServiceCIDRs
			}
			mask4, mask6, allocates = cmp.Or(mask4, s.NodeMaskIPv4), cmp.Or(mask6, s.NodeMaskIPv6), cmp.Or(allocates, s.AllocatesNodeCIDRs)
		}
	}
	ranges.AllocationOff = allocates != nil && !*allocates
	for _, podRange := range pods {
		mask, fallback := mask4, DefaultMaskIPv4
		if podRange.Addr().Is6() {
			mask, fallback = mask6, DefaultMaskIPv6
		}
		mask = cmp.Or(mask, CommonestMask(Held(ev.Nodes), podRange, fallback))
		ranges.Pools = append(ranges.Pools, Pool{Range: podRange.Masked(), NodeMask: mask, Services: ranges.Services})
	}
	return ranges
}

// Pods returns the pod range of each address family.
func (r Ranges) Pods() []netip.Prefix {
	return lists.Map(r.Pools, func(pool Pool) netip.Prefix { return pool.Range })
}

// Held returns every podCIDR that the nodes hold.
func Held(nodes []evidence.Node) []netip.Prefix {
	held := make([]netip.Prefix, 0, len(nodes))
	for i := range nodes {
		held = append(held, nodes[i].PodCIDRs...)
	}
	return held
}

// Dead reports whether a node was seen not to be Ready. Its subnet may then be wasted.
func Dead(node *evidence.Node) bool {
	return node.Readiness == evidence.NotReady || node.Readiness == evidence.Unreachable
}

// Tightest returns the pool with the fewest free subnets. A node needs a subnet
// from every pool, so this one limits the cluster.
func (r Ranges) Tightest(held []netip.Prefix) (tightest Pool, usage Usage, found bool) {
	for _, pool := range r.Pools {
		if use := pool.Use(held); pool.Validate() == nil && (!found || use.Free < usage.Free) {
			tightest, usage, found = pool, use, true
		}
	}
	return tightest, usage, found
}

// CommonestMask is the mask of most of the held subnets in a pod range.
func CommonestMask(held []netip.Prefix, podRange netip.Prefix, fallback int) int {
	counts := map[int]int{}
	commonest := fallback
	for _, subnet := range held {
		if Contains(podRange, subnet) {
			counts[subnet.Bits()]++
			if counts[subnet.Bits()] > counts[commonest] {
				commonest = subnet.Bits()
			}
		}
	}
	return commonest
}
