package capacity

import (
	"net/netip"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// Leases is the part of its network that flannel leases out in etcd mode.
type Leases struct {
	// First and Last are the lowest and highest subnets.
	First, Last netip.Prefix
	Usage
}

// LeasesOf applies flannel's defaults to its stored config and counts the
// leases. It fails when the config is missing or leaves no subnet.
func LeasesOf(store *evidence.FlannelStore) (Leases, bool) {
	if store == nil || !store.Network.Addr().Is4() {
		return Leases{}, false
	}
	pool := Pool{Range: store.Network.Masked(), NodeMask: leaseMask(store)}
	if pool.Subnets() < 2 {
		return Leases{}, false
	}
	// flannel skips the first subnet unless SubnetMin asks for it.
	usable := Span{First: 1, Last: pool.Subnets() - 1}
	if span, ok := pool.Span(netip.PrefixFrom(store.SubnetMin, 32)); ok {
		usable.First = span.First
	}
	if span, ok := pool.Span(netip.PrefixFrom(store.SubnetMax, 32)); ok {
		usable.Last = span.Last
	}
	if usable.Last < usable.First {
		return Leases{}, false
	}
	var spans []Span
	for _, lease := range store.Leases {
		if span, ok := pool.Span(lease.Subnet); ok && span.Last >= usable.First && span.First <= usable.Last {
			spans = append(spans, Span{max(span.First, usable.First), min(span.Last, usable.Last)})
		}
	}
	size, taken := usable.Last-usable.First+1, covered(spans)
	return Leases{
		First: pool.Subnet(usable.First), Last: pool.Subnet(usable.Last),
		Usage: Usage{Capacity: size, Taken: taken, Free: size - taken},
	}, true
}

// leaseMask trusts a lease over the default, which has changed between versions.
func leaseMask(store *evidence.FlannelStore) int {
	switch {
	case store.SubnetLen > 0:
		return store.SubnetLen
	case len(store.Leases) > 0 && store.Leases[0].Subnet.Bits() > store.Network.Bits():
		return store.Leases[0].Subnet.Bits()
	}
	return max(DefaultMaskIPv4, store.Network.Bits()+2)
}
