package redact

import (
	"net/netip"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
)

// freeSpace holds the unused networks of each region, by prefix length. The first map has those in the spare ranges.
type freeSpace map[netip.Prefix][2]map[int][]netip.Prefix

// newFreeSpace leaves out of each region the regions in it, and what is used.
func newFreeSpace(homes map[netip.Prefix]bool, used []netip.Prefix) freeSpace {
	inner := map[netip.Prefix][]netip.Prefix{}
	for home := range homes {
		if outer, found := narrowest(homes, capacity.Doubled(home)); found {
			inner[outer] = append(inner[outer], home)
		}
	}
	for _, network := range used {
		home, _ := narrowest(homes, network)
		inner[home] = append(inner[home], network)
	}
	free, spares := freeSpace{}, setOf(spare, nil)
	for home := range homes {
		rest := setOf([]netip.Prefix{home}, inner[home])
		var first netipx.IPSetBuilder
		first.AddSet(rest)
		first.Intersect(spares)
		preferred, _ := first.IPSet() // It fails only for prefixes that are not valid.
		free[home] = [2]map[int][]netip.Prefix{byLength(preferred), byLength(setOf(rest.Prefixes(), spare))}
	}
	return free
}

func setOf(with, without []netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range with {
		builder.AddPrefix(prefix)
	}
	for _, prefix := range without {
		builder.RemovePrefix(prefix)
	}
	set, _ := builder.IPSet() // It fails only for prefixes that are not valid.
	return set
}

func byLength(set *netipx.IPSet) map[int][]netip.Prefix {
	lists := map[int][]netip.Prefix{}
	for _, prefix := range set.Prefixes() {
		lists[prefix.Bits()] = append(lists[prefix.Bits()], prefix)
	}
	return lists
}

// take cuts a network from the widest free one. Narrow free networks lie next to real ones, and would reveal where those
// are.
func (f freeSpace) take(home netip.Prefix, bits int) (netip.Prefix, bool) {
	for _, lists := range f[home] {
		for length := range bits + 1 {
			if len(lists[length]) == 0 {
				continue
			}
			taken := lists[length][0]
			lists[length] = lists[length][1:]
			for taken.Bits() < bits {
				taken = netip.PrefixFrom(taken.Addr(), taken.Bits()+1)
				lists[taken.Bits()] = append(lists[taken.Bits()], netip.PrefixFrom(netipx.PrefixLastIP(taken).Next(), taken.Bits()))
			}
			return taken, true
		}
	}
	return netip.Prefix{}, false
}
