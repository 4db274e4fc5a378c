package redact

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
)

// Addresses move in blocks. A block is a network that no other network in the input contains, or else the /24 or /64 of an
// address. It moves to a free network of the same size, and everything in it keeps its offset. So subnets, overlaps and
// gateways are preserved. A region is a range that does not move, and whose blocks stay inside it. So a rule for 10.0.0.0/8
// still covers the same addresses.

var (
	regions = prefixes("0.0.0.0/0 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 10.96.0.0/12 ::/0 2000::/3 fc00::/7 fd00::/8")
	// fixed are the same everywhere: special ranges, and the defaults of Kubernetes' installers.
	fixed = prefixes("0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 224.0.0.0/3 ::/8 fe80::/10 ff00::/8 " +
		"10.42.0.0/15 10.244.0.0/16 10.233.0.0/16 10.96.0.0/24")
	// wellKnown are addresses such as public resolvers. Their /24 does not move if the input has the address.
	wellKnown = prefixes("10.0.2.15/24 192.168.5.15/24 10.152.183.1/24 10.152.183.10/24 100.100.100.100/24 " +
		"1.1.1.1/24 8.8.8.8/24 8.8.4.4/24 9.9.9.9/24")
	// spare ranges are reserved for tests and documentation. Public blocks move there first.
	spare      = prefixes("198.18.0.0/15 2001:db8::/32 3fff::/20")
	largestLAN = regions[1]
)

func prefixes(list string) []netip.Prefix {
	return lists.Map(strings.Fields(list), netip.MustParsePrefix)
}

type addresses struct {
	// networks and singles are what the input holds.
	networks map[netip.Prefix]bool
	singles  map[netip.Addr]bool
	moves    map[netip.Prefix]netip.Prefix
	// hardware has the aliases of MACs, and of IPv6 addresses that may be made from one.
	hardware map[string]string
	// narrow are the IPv6 networks longer than /64. Their addresses are not made from a MAC.
	narrow []netip.Prefix
	kept   []netip.Prefix
	record *namemap.Map
}

func newAddresses(record *namemap.Map) *addresses {
	return &addresses{
		networks: map[netip.Prefix]bool{}, singles: map[netip.Addr]bool{}, moves: map[netip.Prefix]netip.Prefix{},
		hardware: map[string]string{}, record: record,
	}
}

// restore loads an entry of an earlier map, and reports whether it is valid.
func (a *addresses) restore(entry namemap.Entry) bool {
	if entry.Kind == namemap.Address {
		_, notAddress := netip.ParseAddr(entry.Alias)
		_, notMAC := net.ParseMAC(entry.Alias)
		if strings.Contains(entry.Real, ":") {
			a.hardware[entry.Real] = entry.Alias
		}
		return notAddress == nil || notMAC == nil
	}
	from, _ := netip.ParsePrefix(entry.Real) // What does not parse is not valid below.
	to, _ := netip.ParsePrefix(entry.Alias)
	a.moves[from.Masked()] = to.Masked()
	return from.IsValid() && from.Bits() == to.Bits() && from.Addr().Is4() == to.Addr().Is4()
}

func (a *addresses) see(prefix netip.Prefix) {
	if !prefix.IsValid() {
		return
	}
	if prefix.IsSingleIP() || prefix != prefix.Masked() {
		a.singles[prefix.Addr()] = true
	}
	if !prefix.IsSingleIP() {
		a.networks[prefix.Masked()] = true
	}
}

// seeRange keeps the two ends of a range in one block.
func (a *addresses) seeRange(first, last netip.Addr) {
	if first.IsValid() && first.BitLen() == last.BitLen() {
		a.see(enclosing(first, last))
	}
}

func enclosing(first, last netip.Addr) netip.Prefix {
	prefix := facts.Single(first)
	for !prefix.Contains(last) {
		prefix = capacity.Doubled(prefix)
	}
	return prefix
}

// blockOf widens what is narrower than a /24 or a /64.
func blockOf(prefix netip.Prefix) netip.Prefix {
	bits := 64
	if prefix.Addr().Is4() {
		bits = 24
	}
	return netip.PrefixFrom(prefix.Addr(), min(prefix.Bits(), bits)).Masked()
}

// isRegion reports whether a network contains a range that does not move, or is public and too wide to have one owner.
func isRegion(network netip.Prefix, staying []netip.Prefix) bool {
	widestOwned := 16
	if network.Addr().Is6() {
		widestOwned = 32
	}
	if network.Bits() < widestOwned && !capacity.IsPrivate(network) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(regions, staying), func(inner netip.Prefix) bool { return capacity.Contains(network, inner) })
}

// settle chooses where each block moves to.
func (a *addresses) settle() error {
	staying, avoided := slices.Clone(fixed), slices.Collect(maps.Values(a.moves))
	for _, known := range wellKnown {
		avoided = append(avoided, known.Masked())
		if a.singles[known.Addr()] {
			staying = append(staying, known.Masked())
			if known.Addr().IsPrivate() {
				a.kept = append(a.kept, known.Masked())
			}
		}
	}
	homes, blocks := a.classify(staying)
	for earlier := range a.moves {
		avoided = append(avoided, earlier)
		if wider, found := narrowest(blocks, earlier); found && wider != earlier {
			return fmt.Errorf("the map has an alias for %s, but this input has the wider network %s; "+
				"put both inputs in one folder and use a new map", earlier, wider)
		}
	}
	free := newFreeSpace(homes, slices.Concat(staying, avoided, slices.Collect(maps.Keys(blocks))))
	widestFirst := func(a, b netip.Prefix) int { return cmp.Or(a.Bits()-b.Bits(), a.Compare(b)) }
	for _, block := range slices.SortedFunc(maps.Keys(blocks), widestFirst) {
		if _, isMoved := narrowest(a.moves, block); isMoved {
			continue
		}
		home, _ := narrowest(homes, block)
		place, found := free.take(home, block.Bits())
		// Docker's networks can fill 172.16.0.0/12. They may move to 10.0.0.0/8, unless the input names either range as a whole.
		isPrivateRange := home.Addr().Is4() && home.Addr().IsPrivate() && slices.Contains(regions, home)
		if !found && isPrivateRange && !a.networks[home] && !a.networks[largestLAN] {
			place, found = free.take(largestLAN, block.Bits())
		}
		if !found {
			a.kept = append(a.kept, block)
			continue
		}
		a.moves[block] = place
		a.record.Add(namemap.Network, block.String(), place.String())
	}
	return nil
}

// classify sorts the input's networks into regions and blocks.
func (a *addresses) classify(staying []netip.Prefix) (homes, blocks map[netip.Prefix]bool) {
	homes, blocks = map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	// An address at the edge of a region stands for that region, and makes no block.
	edges := map[netip.Addr]bool{}
	for _, network := range slices.AppendSeq(slices.Clone(regions), maps.Keys(a.networks)) {
		if network.Bits() > 64 {
			a.narrow = append(a.narrow, network)
		}
		block := blockOf(network)
		if !isRegion(block, staying) {
			blocks[block] = true
			continue
		}
		homes[block] = true
		if a.networks[network] {
			edges[network.Addr()], edges[netipx.PrefixLastIP(network)] = true, true
		}
	}
	for address := range a.singles {
		if !edges[address] {
			blocks[blockOf(facts.Single(address))] = true
		}
	}
	maps.DeleteFunc(blocks, func(block netip.Prefix, _ bool) bool {
		_, isInner := narrowest(blocks, capacity.Doubled(block))
		return isInner || slices.ContainsFunc(staying, block.Overlaps)
	})
	return homes, blocks
}

// narrowest finds the longest prefix in the set that contains or equals the given one.
func narrowest[V any](set map[netip.Prefix]V, prefix netip.Prefix) (netip.Prefix, bool) {
	for bits := prefix.Bits(); bits >= 0; bits-- {
		wider := netip.PrefixFrom(prefix.Addr(), bits).Masked()
		if _, found := set[wider]; found {
			return wider, true
		}
	}
	return netip.Prefix{}, false
}

// alias returns where an address or a network has moved to.
func (a *addresses) alias(prefix netip.Prefix) netip.Prefix {
	address := prefix.Addr()
	isNetwork := !prefix.IsSingleIP() && prefix == prefix.Masked()
	within := facts.Single(address)
	if isNetwork {
		within = prefix
	}
	moved := address.AsSlice()
	if block, found := narrowest(a.moves, within); found {
		from, to := block.Addr().AsSlice(), a.moves[block].Addr().AsSlice()
		for i := range moved {
			moved[i] ^= from[i] ^ to[i]
		}
	}
	alias, _ := netip.AddrFromSlice(moved)
	if isNetwork {
		return netip.PrefixFrom(alias, prefix.Bits())
	}
	if a.mayHoldMAC(address) {
		if a.hardware[address.String()] == "" {
			binary.BigEndian.PutUint64(moved[8:], 1<<32+uint64(len(a.hardware)))
			alias, _ = netip.AddrFromSlice(moved)
			a.hardware[address.String()] = alias.String()
		}
		alias, _ = netip.ParseAddr(a.hardware[address.String()]) // restore has parsed it.
	}
	if alias != address {
		a.record.Add(namemap.Address, address.String(), alias.String())
	}
	return netip.PrefixFrom(alias, prefix.Bits())
}

func (a *addresses) mayHoldMAC(address netip.Addr) bool {
	if !address.Is6() || address.IsMulticast() {
		return false
	}
	start := binary.BigEndian.Uint32(address.AsSlice()[8:])
	isInNarrow := slices.ContainsFunc(a.narrow, func(network netip.Prefix) bool { return network.Contains(address) })
	return start != 0 && start != 1<<32-1 && !isInNarrow
}

// macAlias keeps the MACs that identify no machine: zeros, broadcast, multicast, and that of Calico's devices.
func (a *addresses) macAlias(written string) string {
	mac := strings.ToLower(written)
	isMulticast := strings.HasPrefix(mac, "33:33") || strings.HasPrefix(mac, "01:")
	if isMulticast || slices.Contains([]string{"00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff", "ee:ee:ee:ee:ee:ee"}, mac) {
		return written
	}
	if a.hardware[mac] == "" {
		a.hardware[mac] = net.HardwareAddr(binary.BigEndian.AppendUint32([]byte{0x02, 0xa1}, uint32(len(a.hardware)+1))).String()
		a.record.Add(namemap.Address, strings.Clone(mac), a.hardware[mac])
	}
	return a.hardware[mac]
}
