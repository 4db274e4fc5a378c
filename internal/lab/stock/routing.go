package stock

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// reach says which packets can use a route. It is added to the route's text, and is empty if all packets can.
type reach string

const (
	allPackets  reach = ""
	somePackets reach = ", only for the packets that a routing rule selects"
	noPackets   reach = ", but no packet reaches this table"
)

var (
	// routeTable matches the table of a route that is not in the main table.
	routeTable = regexp.MustCompile(`\btable (\S+)`)
	// routingRule matches a line of "ip rule": its condition, its table and its options.
	routingRule = regexp.MustCompile(`^\d+:\s+(.*) lookup (\S+)(.*)`)
)

// reachOf follows a node's routing rules in their order, as the kernel does for a packet to the route's destination.
func reachOf(route string, routes, rules []string) reach {
	table := routeTable.FindStringSubmatch(route)
	if table == nil {
		return allPackets
	}
	mainTableRoutesAll := slices.ContainsFunc(routes, func(other string) bool {
		return destinationOf(other) == "default" && !routeTable.MatchString(other)
	})
	found := noPackets
	for _, line := range rules {
		rule := routingRule.FindStringSubmatch(line)
		if rule == nil {
			continue
		}
		takesAll, looksUp, options := takesAllPacketsTo(prefixOf(destinationOf(route)), rule[1]), rule[2], rule[3]
		switch {
		case looksUp == table[1] && takesAll:
			return allPackets
		case looksUp == table[1]:
			found = somePackets
		case looksUp == "main" && takesAll && mainTableRoutesAll && !strings.Contains(options, "suppress"):
			return found
		}
	}
	return found
}

// takesAllPacketsTo judges a rule's condition. A condition with "not" leaves out only a few packets, such as the VPN's own.
func takesAllPacketsTo(destination netip.Prefix, condition string) bool {
	if network, isLimited := strings.CutPrefix(condition, "from all to "); isLimited {
		return prefixOf(network).Overlaps(destination) && prefixOf(network).Bits() <= destination.Bits()
	}
	return condition == "from all" || strings.HasPrefix(condition, "not ")
}

// routesFor returns the recorded routes that have one of the reaches.
func routesFor(item Item, reaches ...reach) (routes []string) {
	for line := range strings.Lines(item.Text) {
		route, _, _ := strings.Cut(strings.TrimSpace(line), ",")
		if slices.Contains(reaches, reach(strings.TrimPrefix(strings.TrimSpace(line), route))) {
			routes = append(routes, route)
		}
	}
	return routes
}

func destinationOf(route string) string {
	destination, _, _ := strings.Cut(route, " ")
	return destination
}
