package facts

import (
	"net/netip"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// RouteTo returns the route of one table that the kernel takes to an address, or nil.
func RouteTo(address netip.Addr, routes []evidence.Route) (best *evidence.Route) {
	for i := range routes {
		route := &routes[i]
		if !route.Destination.Contains(address) {
			continue
		}
		isCheaper := best != nil && route.Destination == best.Destination && route.Metric < best.Metric
		if best == nil || route.Destination.Bits() > best.Destination.Bits() || isCheaper {
			best = route
		}
	}
	return best
}

// DivertingRule returns the routing rule that decides a packet before the main table is asked, or nil.
// The route is the one that it finds, and is nil for a rule that refuses the packet.
func DivertingRule(host *evidence.Host, from, to netip.Addr) (*evidence.RoutingRule, *evidence.Route) {
	for i, r := range host.RoutingRules {
		matchesSource, matchesDestination := !r.From.IsValid() || r.From.Contains(from), !r.To.IsValid() || r.To.Contains(to)
		if r.OtherMatches || !matchesSource || !matchesDestination || r.Table == "local" {
			continue
		}
		if r.Table == "main" {
			break
		}
		table := lists.Filter(host.PolicyRoutes, func(route evidence.Route) bool { return route.Table == r.Table })
		route := RouteTo(to, table)
		if tableDecides := route != nil && route.Type != "throw"; tableDecides || r.Type != "" {
			return &host.RoutingRules[i], route
		}
	}
	return nil, nil
}

// RouteBetween returns the route that a packet takes on a host, or nil. A routing rule that refuses it is given as a route of that type.
func RouteBetween(host *evidence.Host, from, to netip.Addr) *evidence.Route {
	switch rule, route := DivertingRule(host, from, to); {
	case rule == nil:
		return RouteTo(to, slices.Concat(host.Routes, host.RejectRoutes))
	case rule.Type != "":
		return &evidence.Route{Source: rule.Source, Destination: rule.To, Type: rule.Type}
	default:
		return route
	}
}

// IsVPNDevice knows the usual names of WireGuard, Tailscale, OpenVPN, ZeroTier, NetBird, Nebula and PPP.
var IsVPNDevice = regexp.MustCompile(`^(?:wg[\w-]*|tailscale\d+|tun\d+|tap\d+|zt\w+|wt\d+|nebula\d+|ppp\d+|nordlynx|` +
	`CloudflareWARP)$`).MatchString
