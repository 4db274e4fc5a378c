package facts

import (
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// RouteTo gives the route of one table that the kernel takes to an address, or nil.
func RouteTo(address netip.Addr, routes []evidence.Route) (best *evidence.Route) {
	for i := range routes {
		route := &routes[i]
		if !route.Destination.Contains(address) {
			continue
		}
		if best == nil || route.Destination.Bits() > best.Destination.Bits() || route.Destination == best.Destination && route.Metric < best.Metric {
			best = route
		}
	}
	return best
}

// RouteBetween follows a host's routing rules to the route that a packet takes, or to nil. A rule that refuses is given as a route
// of its type. Rules with selectors that are not modelled are passed over.
func RouteBetween(host *evidence.Host, from, to netip.Addr) *evidence.Route {
	main := slices.Concat(host.Routes, host.RejectRoutes)
	for _, rule := range host.RoutingRules {
		if rule.OtherMatches || rule.From.IsValid() && !rule.From.Contains(from) || rule.To.IsValid() && !rule.To.Contains(to) {
			continue
		}
		if rule.Type != "" {
			return &evidence.Route{Source: rule.Source, Destination: rule.To, Type: rule.Type}
		}
		table := main
		if rule.Table != "main" {
			table = slices.DeleteFunc(slices.Clone(host.PolicyRoutes), func(route evidence.Route) bool { return route.Table != rule.Table })
		}
		if route := RouteTo(to, table); route != nil && route.Type != "throw" {
			return route
		}
	}
	return RouteTo(to, main)
}
