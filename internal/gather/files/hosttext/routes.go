package hosttext

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var (
	// localTypes carry no traffic to other hosts.
	localTypes  = []string{"local", "broadcast", "multicast", "anycast"}
	rejectTypes = []string{"blackhole", "unreachable", "prohibit"}
)

// parseRoute reads a route. Its destination is invalid if it carries no traffic to other hosts.
func parseRoute(f []string) (evidence.Route, bool) {
	var route evidence.Route
	isLocal := slices.Contains(localTypes, f[0])
	switch {
	case len(f) > 1 && (isLocal || slices.Contains(rejectTypes, f[0])):
		if len(f) > 2 && !slices.Contains([]string{"dev", "proto", "metric", "table", "scope"}, f[2]) {
			return route, false
		}
		route.Type, f = f[0], f[1:]
	case len(f) < 3:
		return route, false
	case f[1] != "via" && f[1] != "dev":
		return parseKernelTableRow(f)
	}
	route.Device, route.Protocol = after(f, "dev"), after(f, "proto")
	route.Via, _ = parseAddr(after(f, "via"))
	route.Metric, _ = strconv.Atoi(after(f, "metric"))
	route.MTU, _ = strconv.Atoi(cmp.Or(after(f, "lock"), after(f, "mtu")))
	if table := after(f, "table"); table != "main" {
		route.Table = table
	}
	destination, ok := parsePrefix(f[0])
	if f[0] == "default" {
		destination, ok = defaultRoute(route.Via), true
	}
	if !isLocal && (route.Device != "" || route.Type != "") {
		route.Destination = destination.Masked()
	}
	return route, ok
}

func defaultRoute(via netip.Addr) netip.Prefix {
	if via.Is6() {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

// parseKernelTableRow reads a row of route -n or netstat -rn.
func parseKernelTableRow(f []string) (evidence.Route, bool) {
	if !strings.HasPrefix(wordAt(f, 3), "U") {
		return evidence.Route{}, false
	}
	bits, ok := maskLength(f[2])
	if !ok || len(f) < 8 {
		return evidence.Route{}, ok
	}
	route := evidence.Route{Device: f[7]}
	if via, _ := parseAddr(f[1]); !via.IsUnspecified() {
		route.Via = via
	}
	if f[0] == "default" {
		route.Destination = defaultRoute(route.Via)
	} else if destination, isAddress := parseAddr(f[0]); isAddress {
		route.Destination = netip.PrefixFrom(destination, bits).Masked()
	}
	return route, true
}

func (p *Parser) readRoute(line transcript.Line) bool {
	route, ok := parseRoute(line.Fields)
	if !ok || !route.Destination.IsValid() || p.t.Command.Has("get") {
		return ok
	}
	route.Source = line.Source
	if route.Table != "" {
		b := p.blockFor(formatRoutes, "")
		b.PolicyRoutes = append(b.PolicyRoutes, route)
		return true
	}
	if route.Type != "" {
		b := p.blockFor(formatRoutes, "")
		b.RejectRoutes = append(b.RejectRoutes, route)
		return true
	}
	// A table has only one route for each destination and metric, so a repeat shows another machine.
	key := route.Destination.String() + " " + after(line.Fields, "metric")
	if isKernelTableRow := line.Fields[1] != "via" && line.Fields[1] != "dev"; isKernelTableRow {
		key += line.Fields[4]
	}
	if route.Destination.Addr().Is6() || route.Destination.Addr().IsLinkLocalUnicast() {
		key = ""
	}
	// The exception is a network on two devices. That is a fault to report, and ip prints such routes one after the other.
	if p.continues(formatRoutes) && len(p.open.Routes) > 0 && p.open.Routes[len(p.open.Routes)-1].Destination == route.Destination {
		key = ""
	}
	b := p.blockFor(formatRoutes, key)
	b.Routes = append(b.Routes, route)
	return true
}

const formatRoutes = "routes"

var neighbourStates = []string{"REACHABLE", "STALE", "PERMANENT", "FAILED", "INCOMPLETE", "DELAY", "PROBE", "NOARP"}

// parseNeighbour reads ip neigh, arp -a, arp -n and /proc/net/arp.
func parseNeighbour(f []string) (evidence.Neighbour, bool) {
	var n evidence.Neighbour
	address := f[0]
	switch {
	case len(f) < 3:
		return n, false
	case f[1] == "lladdr", f[1] == "dev" && slices.Contains(f, "lladdr"), f[1] == "dev" && slices.Contains(neighbourStates, f[len(f)-1]):
		n.MAC, n.Device = parseMAC(after(f, "lladdr")), after(f, "dev")
		if at := slices.IndexFunc(f, func(word string) bool { return slices.Contains(neighbourStates, word) }); at >= 0 {
			n.State = f[at]
		}
	case f[2] == "at" && strings.HasPrefix(f[1], "("):
		address, n.MAC, n.Device = strings.Trim(f[1], "()"), parseMAC(after(f, "at")), after(f, "on")
	case f[1] == "ether":
		n.MAC, n.Device = parseMAC(f[2]), f[len(f)-1]
	case f[1] == "0x1" && len(f) == 6:
		n.MAC, n.Device = parseMAC(f[3]), f[5]
	default:
		return n, false
	}
	var ok bool
	n.Address, ok = parseAddr(address)
	return n, ok
}

func (p *Parser) readNeighbour(line transcript.Line) bool {
	neighbour, ok := parseNeighbour(line.Fields)
	if !ok {
		return false
	}
	neighbour.Source, neighbour.Device = line.Source, cmp.Or(neighbour.Device, p.t.Command.After("dev"))
	b := p.blockFor("neighbours", "")
	b.Neighbours = append(b.Neighbours, neighbour)
	return true
}
