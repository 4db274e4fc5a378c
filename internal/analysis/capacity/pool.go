// Package capacity is the arithmetic of the allocators that hand out node
// subnets and pod addresses.
package capacity

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// The controller manager's default node masks.
const (
	DefaultMaskIPv4 = 24
	DefaultMaskIPv6 = 64
)

// maxIPv6Difference is how far the controller manager lets an IPv6 node mask
// exceed the cluster's. IPv4 has no such limit.
const maxIPv6Difference = 16

// Pool is one address family's pod range, as the controller manager divides it.
type Pool struct {
	Range    netip.Prefix
	NodeMask int
	// Services are the service ranges. No subnet that one touches is handed out.
	Services []netip.Prefix
}

// Usage counts a pool's subnets.
type Usage struct {
	// Reserved subnets touch a service range, and are not part of Capacity.
	Reserved int
	// Capacity is Taken plus Free.
	Capacity int
	Taken    int
	Free     int
}

// Span is a run of a pool's subnets by index. It includes both ends.
type Span struct {
	First, Last int
}

// Validate says why the controller manager would refuse the pool.
func (p Pool) Validate() error {
	switch {
	case !p.Range.IsValid():
		return errors.New("the pod range is not a valid CIDR")
	case p.NodeMask > p.Range.Addr().BitLen():
		return fmt.Errorf("the node mask /%d is too long for %s", p.NodeMask, p.Range)
	case p.NodeMask < p.Range.Bits():
		return fmt.Errorf("a /%d node subnet does not fit in %s", p.NodeMask, p.Range)
	case p.Range.Addr().Is6() && p.NodeMask-p.Range.Bits() > maxIPv6Difference:
		return fmt.Errorf("the node mask /%d is more than %d bits longer than %s", p.NodeMask, maxIPv6Difference, p.Range)
	}
	return nil
}

// Subnets is how many subnets the range divides into, reserved ones included.
// A pool that is not valid has none.
func (p Pool) Subnets() int {
	if p.Validate() != nil {
		return 0
	}
	return 1 << (p.NodeMask - p.Range.Bits())
}

// Capacity is how many nodes the pool can serve.
func (p Pool) Capacity() int { return p.Use(nil).Capacity }

// Use counts the subnets, given the podCIDRs that nodes hold. A podCIDR takes
// every subnet that it touches, whatever its mask.
func (p Pool) Use(held []netip.Prefix) Usage {
	reserved := p.touched(p.Services)
	capacity := p.Subnets() - reserved
	taken := p.touched(slices.Concat(p.Services, held)) - reserved
	return Usage{Reserved: reserved, Capacity: capacity, Taken: taken, Free: capacity - taken}
}

// Span returns the subnets that a prefix touches, if it touches any.
func (p Pool) Span(prefix netip.Prefix) (Span, bool) {
	if p.Validate() != nil || !p.Range.Overlaps(prefix) {
		return Span{}, false
	}
	if prefix.Bits() <= p.Range.Bits() {
		return Span{0, p.Subnets() - 1}, true
	}
	address := prefix.Masked().Addr().AsSlice()
	first := 0
	for bit := p.Range.Bits(); bit < p.NodeMask; bit++ {
		first = first<<1 | int(address[bit/8]>>(7-bit%8)&1)
	}
	return Span{first, first + 1<<max(0, p.NodeMask-prefix.Bits()) - 1}, true
}

// Subnet returns the subnet at an index, which must be below Subnets.
func (p Pool) Subnet(index int) netip.Prefix {
	bytes := p.Range.Masked().Addr().AsSlice()
	for bit := p.NodeMask - 1; bit >= p.Range.Bits(); bit, index = bit-1, index>>1 {
		bytes[bit/8] |= byte(index&1) << (7 - bit%8)
	}
	address, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(address, p.NodeMask)
}

func (p Pool) touched(prefixes []netip.Prefix) int {
	var spans []Span
	for _, prefix := range prefixes {
		if span, ok := p.Span(prefix); ok {
			spans = append(spans, span)
		}
	}
	return covered(spans)
}

// covered counts the subnets in any of the spans.
func covered(spans []Span) int {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	count, next := 0, 0
	for _, span := range spans {
		if span.Last >= next {
			count += span.Last - max(span.First, next) + 1
			next = span.Last + 1
		}
	}
	return count
}

// Widen returns the smallest range around the pool's that has at least free
// subnets free. It fails if that range would include one of the networks to
// avoid, or leave private address space.
func (p Pool) Widen(held []netip.Prefix, free int, avoid []netip.Prefix) (Pool, error) {
	wider := p
	for bits := p.Range.Bits() - 1; bits > 0; bits-- {
		wider.Range = netip.PrefixFrom(p.Range.Addr(), bits).Masked()
		if err := wider.Validate(); err != nil {
			return Pool{}, err
		}
		if IsPrivate(p.Range) && !IsPrivate(wider.Range) {
			return Pool{}, fmt.Errorf("%s would include public addresses", wider.Range)
		}
		for _, network := range avoid {
			if wider.Range.Overlaps(network) && !p.Range.Overlaps(network) {
				return Pool{}, fmt.Errorf("%s would include %s, which is in use", wider.Range, network)
			}
		}
		if wider.Use(held).Free >= free {
			return wider, nil
		}
	}
	return Pool{}, fmt.Errorf("no range around %s has %d subnets free", p.Range, free)
}

var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("fc00::/7"),
}

// IsPrivate reports whether a whole range is private or shared address space.
func IsPrivate(prefix netip.Prefix) bool {
	return slices.ContainsFunc(privateRanges, func(private netip.Prefix) bool { return Contains(private, prefix) })
}

// Contains reports whether all of inner lies in outer.
func Contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Overlaps(inner)
}

// PodAddresses is how many pods host-local can number from a node's subnet:
// all but the network address, the gateway and IPv4's broadcast address. It
// stops counting near a billion.
func PodAddresses(subnet netip.Prefix) int {
	unusable := 2
	if subnet.Addr().Is4() {
		unusable = 3
	}
	return max(0, 1<<min(30, subnet.Addr().BitLen()-subnet.Bits())-unusable)
}

// Doubled returns the range of twice the size that contains prefix.
func Doubled(prefix netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
}
