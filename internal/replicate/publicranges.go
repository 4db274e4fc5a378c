package replicate

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/lists"
)

// A public range can identify its owner, so the replica moves it to private space. The move keeps all that matters to the
// allocator: the range's size, each subnet's position in it, and the distance to a nearby service range.

// move maps one block of addresses to another of the same size.
type move struct{ from, to netip.Prefix }

type moves []move

func (m moves) apply(prefix netip.Prefix) netip.Prefix {
	for _, candidate := range m {
		if capacity.Contains(candidate.from, prefix) {
			from, to, address := candidate.from.Addr().AsSlice(), candidate.to.Addr().AsSlice(), prefix.Addr().AsSlice()
			for i := range address {
				address[i] ^= from[i] ^ to[i]
			}
			moved, _ := netip.AddrFromSlice(address)
			return netip.PrefixFrom(moved, prefix.Bits())
		}
	}
	return prefix
}

// privateBlocks are far enough apart that widening a range in one never reaches another.
var privateBlocks = prefixes("10.0.0.0/9", "10.128.0.0/9", "100.64.0.0/10", "10.0.0.0/8", "fd10::/16", "fd20::/16")

func (b *builder) makePrivate(n *network) error {
	for _, is4 := range []bool{true, false} {
		family := ofFamily(n.ranges(), is4)
		if !slices.ContainsFunc(family, isPublic) {
			continue
		}
		near := byFamily(is4, 10, 32)
		if both := enclosing(family); both.Bits() >= near || slices.Contains(family, both) {
			family = []netip.Prefix{both}
		}
		// At least one range is public, so a block that holds both is moved whole.
		taken := slices.DeleteFunc(slices.Clone(family), isPublic)
		for _, block := range lists.Filter(family, isPublic) {
			at := slices.IndexFunc(privateBlocks, func(free netip.Prefix) bool {
				return free.Addr().Is4() == is4 && free.Bits() <= block.Bits() && !slices.ContainsFunc(taken, free.Overlaps)
			})
			if at < 0 {
				return errors.New("the source has a public range that is too large to move to private addresses; " +
					"give ranges with --cluster-cidr and --service-cidr")
			}
			taken = append(taken, privateBlocks[at])
			n.moves = append(n.moves, move{block, netip.PrefixFrom(privateBlocks[at].Addr(), block.Bits())})
		}
	}
	if len(n.moves) == 0 {
		return nil
	}
	n.services = lists.Map(n.services, n.moves.apply)
	for i := range n.pools {
		n.pools[i].Range, n.pools[i].Services = n.moves.apply(n.pools[i].Range), n.services
	}
	b.differ("The source has a range in public address space. The replica has a private one of the same size: " +
		"take only the prefix length from a fix, not its addresses, and check who owns the wider range.")
	return nil
}

func isPublic(prefix netip.Prefix) bool { return !capacity.IsPrivate(prefix) }
