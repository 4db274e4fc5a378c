package stock

import (
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/result"
)

// Link returns the name of the network link that the item is, or "".
func (k Key) Link() string {
	if name, isLink := strings.CutPrefix(k.Name, linkPrefix); isLink && k.Kind == result.NetworkChange {
		return name
	}
	return ""
}

// EndedVPN returns the name of a VPN's link that is now gone, down or without an address. For any other difference it returns "".
func (d Difference) EndedVPN() string {
	isUp := func(link Item) bool { return link.Text != "" && !strings.Contains(link.Text, linkIsDown) }
	link, isAddresses := strings.CutPrefix(d.Name, addressesOf)
	switch {
	case isAddresses && facts.IsVPNDevice(link) && d.Action == result.Removed:
		return link
	case facts.IsVPNDevice(d.Link()) && isUp(d.Before) && !isUp(d.After):
		return d.Link()
	}
	return ""
}

// UnroutedVPN returns the name of a VPN's link, and the destinations that were routed through it and no longer are. While the
// link has any route, the one that the kernel adds for its address does not count, because the address may change.
func (d Difference) UnroutedVPN() (link string, destinations []string) {
	link, isRoutes := strings.CutPrefix(d.Name, routesThrough)
	if !isRoutes {
		return "", nil
	}
	var remaining netipx.IPSetBuilder
	for _, route := range routesInUse(d.After) {
		remaining.AddPrefix(prefixOf(strings.Fields(route)[0]))
	}
	routed, _ := remaining.IPSet() // The set has every destination that could be read.
	for _, route := range routesInUse(d.Before) {
		followsTheAddress := d.Action != result.Removed && strings.Contains(route, kernelRoute)
		if destination := strings.Fields(route)[0]; !followsTheAddress && !routed.ContainsPrefix(prefixOf(destination)) {
			destinations = append(destinations, destination)
		}
	}
	return link, destinations
}

func routesInUse(item Item) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(item.Text)), func(route string) bool { return strings.Contains(route, tableIsUnused) })
}

// OverlapsCluster reports whether a route's destination overlaps one of the ranges, or the nodes' own network.
func (s Stock) OverlapsCluster(destination string, ranges []string) bool {
	overlaps := func(network string) bool { return prefixOf(network).Overlaps(prefixOf(destination)) }
	return slices.ContainsFunc(slices.Concat(ranges, s.nodeAddresses()), overlaps)
}

// nodeAddresses returns the nodes' addresses on the lab's network, each with its prefix length.
func (s Stock) nodeAddresses() (all []string) {
	for node := range s.Read {
		all = append(all, strings.Fields(s.Items[Key{result.NetworkChange, node, addressesOf + "eth0"}].Text)...)
	}
	return all
}

// prefixOf reads a network, a single IPv4 address or "default". For any other text it returns a prefix that overlaps nothing.
func prefixOf(text string) netip.Prefix {
	if text == "default" {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	if !strings.Contains(text, "/") {
		text += "/32"
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}
