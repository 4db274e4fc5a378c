package stock

import (
	"net/netip"
	"regexp"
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

// UnroutedVPN returns the name of a VPN's link, and the destinations that were routed through it and no longer are.
func (d Difference) UnroutedVPN() (link string, destinations []string) {
	link, isRoutes := strings.CutPrefix(d.Name, routesThrough)
	if !isRoutes {
		return "", nil
	}
	// The kernel adds a route for the link's address. If the address changes, the new route replaces the old one.
	hasKernelRoute := strings.Contains(d.After.Text, kernelRoute)
	addUncovered := func(old, remaining []string) {
		var covered netipx.IPSetBuilder
		for _, route := range remaining {
			covered.AddPrefix(prefixOf(destinationOf(route)))
		}
		routed, _ := covered.IPSet() // The set has every destination that could be read.
		for _, route := range old {
			if isReplaced := hasKernelRoute && strings.Contains(route, kernelRoute); !isReplaced && !routed.ContainsPrefix(prefixOf(destinationOf(route))) {
				destinations = append(destinations, destinationOf(route))
			}
		}
	}
	addUncovered(routesFor(d.Before, allPackets), routesFor(d.After, allPackets))
	addUncovered(routesFor(d.Before, somePackets), routesFor(d.After, allPackets, somePackets))
	return link, destinations
}

// SetsUpRoute reports whether one file on a node names both a link and a destination. Comments do not count. The link may be
// in the file's name, as in wg0.conf.
func (s Stock) SetsUpRoute(node, link, destination string) bool {
	asWord := func(word string) *regexp.Regexp {
		return regexp.MustCompile(`(?m)^[^#\n]*\b` + regexp.QuoteMeta(word) + `\b`)
	}
	namesLink, namesDestination := asWord(link), asWord(destination)
	for key, item := range s.Items {
		isOnNode := key.Kind == result.FileChange && key.Source == node
		if isOnNode && namesDestination.MatchString(item.Text) && namesLink.MatchString(key.Name+"\n"+item.Text) {
			return true
		}
	}
	return false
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
