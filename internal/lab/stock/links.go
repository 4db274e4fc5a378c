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

// UnroutedVPN returns the name of a VPN's link that has no route left, and the destinations that it had.
func (d Difference) UnroutedVPN() (link string, destinations []string) {
	link, isRoutes := strings.CutPrefix(d.Name, routesThrough)
	if !isRoutes || d.Action != result.Removed {
		return "", nil
	}
	for route := range strings.Lines(d.Before.Text) {
		destinations = append(destinations, strings.Fields(route)[0])
	}
	return link, destinations
}

// OverlapsCluster reports whether a route's destination overlaps one of the ranges, or the nodes' own network.
func (s Stock) OverlapsCluster(destination string, ranges []string) bool {
	networks := slices.Clone(ranges)
	for key, item := range s.Items {
		if key.Name == addressesOf+"eth0" {
			networks = append(networks, strings.Fields(item.Text)...)
		}
	}
	overlaps := func(network string) bool { return prefixOf(network).Overlaps(prefixOf(destination)) }
	return destination == "default" || slices.ContainsFunc(networks, overlaps)
}

// prefixOf reads a network or a single IPv4 address. For any other text it returns a prefix that overlaps nothing.
func prefixOf(text string) netip.Prefix {
	if !strings.Contains(text, "/") {
		text += "/32"
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}
