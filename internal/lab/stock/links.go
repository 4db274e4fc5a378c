package stock

import (
	"net/netip"
	"slices"
	"strings"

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

// UnroutedVPN returns the name of a VPN's link that has no route left, and the destinations that it had. While the link keeps
// the route that the kernel adds for its address, only the other routes count.
func (d Difference) UnroutedVPN() (link string, destinations []string) {
	routesOf := func(item Item) []string {
		return slices.DeleteFunc(slices.Collect(strings.Lines(item.Text)), func(route string) bool {
			return d.Action != result.Removed && strings.Contains(route, kernelRoute)
		})
	}
	link, isRoutes := strings.CutPrefix(d.Name, routesThrough)
	if !isRoutes || len(routesOf(d.After)) > 0 {
		return "", nil
	}
	for _, route := range routesOf(d.Before) {
		destinations = append(destinations, strings.Fields(route)[0])
	}
	return link, destinations
}

// OverlapsCluster reports whether a route's destination overlaps one of the ranges, or the nodes' own network.
func (s Stock) OverlapsCluster(destination string, ranges []string) bool {
	overlaps := func(network string) bool { return prefixOf(network).Overlaps(prefixOf(destination)) }
	return destination == "default" || slices.ContainsFunc(slices.Concat(ranges, s.nodeAddresses()), overlaps)
}

// nodeAddresses returns the nodes' addresses on the lab's network, each with its prefix length.
func (s Stock) nodeAddresses() (all []string) {
	for node := range s.Read {
		all = append(all, strings.Fields(s.Items[Key{result.NetworkChange, node, addressesOf + "eth0"}].Text)...)
	}
	return all
}

// prefixOf reads a network or a single IPv4 address. For any other text it returns a prefix that overlaps nothing.
func prefixOf(text string) netip.Prefix {
	if !strings.Contains(text, "/") {
		text += "/32"
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}
