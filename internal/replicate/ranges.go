package replicate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// network is the replica's address plan.
type network struct {
	pools    []capacity.Pool
	services []netip.Prefix
	moves    moves
	// unmoved are the source's own pod and service ranges, before any move to private space.
	unmoved []netip.Prefix
}

var (
	k3sServicesIPv6 = netip.MustParsePrefix("fd00:43::/112")
	kubeadmServices = netip.MustParsePrefix("10.96.0.0/12")
)

var defaultNetwork = &network{
	pools: []capacity.Pool{{Range: k3s.PodRange()}}, services: []netip.Prefix{k3s.ServiceRange()},
	unmoved: []netip.Prefix{k3s.PodRange(), k3s.ServiceRange()},
}

func (n *network) ranges() []netip.Prefix { return append(poolRanges(n.pools), n.services...) }

func (b *builder) readNetwork() (*network, error) {
	ranges, held := capacity.RangesOf(b.ev), capacity.Held(b.ev.Nodes)
	n := &network{pools: ranges.Pools, services: slices.Clone(ranges.Services)}
	if len(n.services) == 0 {
		n.services = inferServices(b.ev.Services, append(poolRanges(n.pools), held...))
	}
	if len(n.pools) == 0 {
		n.pools = b.inferPools(held, n.services)
	}
	if primary := n.pools[0].Range; len(ofFamily(n.services, primary.Addr().Is4())) == 0 {
		n.services = slices.Insert(n.services, 0, defaultServices(primary, held, distro.Of(b.ev).IsK3s()))
	}
	n.services = lists.Map(n.services, netip.Prefix.Masked)
	for i, pool := range n.pools {
		if err := pool.Validate(); err != nil {
			return nil, fmt.Errorf("no cluster can start on the source's ranges: %w", err)
		}
		n.pools[i].Services = n.services
	}
	n.unmoved = n.ranges()
	if err := b.makePrivate(n); err != nil {
		return nil, err
	}
	b.noteRanges(n, ranges, len(held) > 0)
	return n, nil
}

func (b *builder) noteRanges(n *network, stated capacity.Ranges, hasSubnets bool) {
	switch {
	case len(stated.Pools) > 0:
	case hasSubnets:
		b.assume("The pod range %s is inferred from the nodes' podCIDRs. Correct it with --cluster-cidr.", podCIDRs(n.pools))
	default:
		b.assume("The pod range %s is k3s's default. Correct it with --cluster-cidr.", podCIDRs(n.pools))
	}
	switch {
	case len(stated.Services) == len(n.services):
	case len(inferServices(b.ev.Services, nil)) > 0:
		b.assume("The service range %s is inferred from the Services' addresses. Correct it with --service-cidr.", joinCIDRs(n.services))
	default:
		b.assume("The service range %s is a default. Correct it with --service-cidr.", joinCIDRs(n.services))
	}
	setsMask := func(s evidence.Setting) bool { return s.NodeMaskIPv4+s.NodeMaskIPv6 > 0 }
	if !hasSubnets && !slices.ContainsFunc(b.ev.Settings, setsMask) {
		b.assume("Each node gets a /%d, the default.", n.pools[0].NodeMask)
	}
	var first []netip.Prefix
	for _, s := range b.ev.Settings {
		if s.Origin != evidence.FromK3sServer || len(s.ClusterCIDRs) == 0 {
			continue
		}
		if first != nil && !slices.Equal(first, s.ClusterCIDRs) {
			b.differ("The source's servers disagree on the pod range. The replica has only one of their ranges.")
			break
		}
		first = s.ClusterCIDRs
	}
}

// inferPools guesses the pod ranges. If nodes are waiting and the held subnets fill a block, that block is the range. Otherwise it
// is the range of the usual size around the subnets.
func (b *builder) inferPools(held, services []netip.Prefix) []capacity.Pool {
	waiting := slices.ContainsFunc(b.ev.Nodes, lacksSubnet)
	guess := evidence.Setting{Origin: evidence.FromUser}
	for _, is4 := range []bool{true, false} {
		subnets := ofFamily(held, is4)
		if len(subnets) == 0 {
			continue
		}
		pool := capacity.Pool{Range: enclosing(subnets), NodeMask: subnets[0].Bits(), Services: services}
		if !waiting || pool.Use(held).Free > 0 {
			usual := byFamily(is4, 16, 56)
			isClear := func(p netip.Prefix) bool { return !slices.ContainsFunc(services, p.Overlaps) }
			pool.Range = widen(pool.Range, max(usual, pool.NodeMask-16), isClear)
		}
		guess.ClusterCIDRs = append(guess.ClusterCIDRs, pool.Range)
	}
	if len(guess.ClusterCIDRs) == 0 {
		guess.ClusterCIDRs = []netip.Prefix{k3s.PodRange()}
	}
	return capacity.RangesOf(&evidence.Evidence{Nodes: b.ev.Nodes, Settings: append(slices.Clone(b.ev.Settings), guess)}).Pools
}

// inferServices guesses the service ranges. The kubernetes Service always has the first address of its range.
func inferServices(services []evidence.Service, pods []netip.Prefix) []netip.Prefix {
	var addresses []netip.Prefix
	var start netip.Addr
	for _, service := range services {
		for _, address := range service.ClusterIPs {
			addresses = append(addresses, facts.Single(address))
			if service.Name == "kubernetes" && cmp.Or(service.Namespace, "default") == "default" {
				start = address.Prev()
			}
		}
	}
	var ranges []netip.Prefix
	for _, is4 := range []bool{true, false} {
		family := ofFamily(addresses, is4)
		if len(family) == 0 {
			continue
		}
		anchored := start.IsValid() && start.Is4() == is4
		if anchored {
			family = append(family, facts.Single(start))
		}
		found, usual := enclosing(family), byFamily(is4, 16, 112)
		if capacity.Contains(kubeadmServices, found) {
			usual = kubeadmServices.Bits()
		}
		ranges = append(ranges, widen(found, usual, func(p netip.Prefix) bool {
			takesInPods := slices.ContainsFunc(pods, func(pod netip.Prefix) bool { return p.Overlaps(pod) && !found.Overlaps(pod) })
			movesStart := anchored && p.Addr() != start
			return !takesInPods && !movesStart
		}))
	}
	return ranges
}

func defaultServices(pods netip.Prefix, held []netip.Prefix, isK3s bool) netip.Prefix {
	services := k3s.ServiceRange()
	isFree := !capacity.Contains(services, pods) && !slices.ContainsFunc(held, services.Overlaps)
	switch {
	case pods.Addr().Is6():
		return k3sServicesIPv6
	case isK3s && isFree, pods.Overlaps(kubeadmServices):
		return services
	}
	return kubeadmServices
}

// widen doubles a prefix until it has that many bits, or until the next step is not allowed.
func widen(prefix netip.Prefix, bits int, allowed func(netip.Prefix) bool) netip.Prefix {
	for prefix.Bits() > bits && allowed(capacity.Doubled(prefix)) {
		prefix = capacity.Doubled(prefix)
	}
	return prefix
}

// enclosing is the smallest prefix that holds all of one family's prefixes.
func enclosing(prefixes []netip.Prefix) netip.Prefix {
	outer := prefixes[0].Masked()
	for _, prefix := range prefixes {
		for !capacity.Contains(outer, prefix) {
			outer = capacity.Doubled(outer)
		}
	}
	return outer
}

func byFamily(is4 bool, ipv4, ipv6 int) int {
	if is4 {
		return ipv4
	}
	return ipv6
}

func isIPv4(prefix netip.Prefix) bool { return prefix.Addr().Is4() }

func ofFamily(prefixes []netip.Prefix, is4 bool) []netip.Prefix {
	return lists.Filter(prefixes, func(p netip.Prefix) bool { return p.IsValid() && !p.Addr().Is4In6() && p.Addr().Is4() == is4 })
}

func poolRanges(pools []capacity.Pool) []netip.Prefix {
	return lists.Map(pools, func(pool capacity.Pool) netip.Prefix { return pool.Range })
}

func podCIDRs(pools []capacity.Pool) scenario.CIDRs { return joinCIDRs(poolRanges(pools)) }

func joinCIDRs(prefixes []netip.Prefix) scenario.CIDRs {
	return scenario.CIDRs(strings.Join(lists.Map(prefixes, netip.Prefix.String), ","))
}

func withMasks(settings scenario.Network, pools []capacity.Pool) scenario.Network {
	for _, pool := range pools {
		if isIPv4(pool.Range) {
			settings.NodeMask = pool.NodeMask
		} else {
			settings.NodeMaskIPv6 = pool.NodeMask
		}
	}
	return settings
}
