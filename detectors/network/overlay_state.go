package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// lease is a node whose flannel runs, with the subnet that it advertises.
type lease struct {
	*evidence.Node
	subnet netip.Prefix
}

func leaseOf(node *evidence.Node) (lease, bool) {
	if node == nil || node.Flannel == nil || !node.Flannel.PublicIP.Is4() || capacity.Dead(node) {
		return lease{}, false
	}
	subnet := facts.FirstIPv4Range(node.PodCIDRs)
	return lease{node, subnet}, subnet.IsValid()
}

var leases = rule.Once(func(f *rule.Facts) (all []lease) {
	for i := range f.Nodes {
		if l, ok := leaseOf(&f.Nodes[i]); ok {
			all = append(all, l)
		}
	}
	return all
})

func lostState(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	tried = tried.Of(evidence.SweepPodTraffic, evidence.SweepNodeToPod)
	own, leased := leaseOf(f.Node(host.Node))
	neverStarted := host.SubnetEnv != nil && host.SubnetEnv.Missing && device(host, k3s.VXLANDevice) == nil
	switch {
	case pluginOf(f) == facts.OtherPlugin:
		return nil
	case len(host.Captured) == 0:
		return lostInPaste(f, host, tried)
	// Where flannel has not started, the fault is whatever stops it.
	case !leased || neverStarted:
		return nil
	}
	return overlayOf(f, host, own).firstFault(tried)
}

type hostOverlay struct {
	*evidence.Host
	facts      *rule.Facts
	own        lease
	routes     []evidence.Route
	neighbours map[netip.Addr]evidence.Neighbour
	fdb        map[string]evidence.FDBEntry
}

func overlayOf(f *rule.Facts, host *evidence.Host, own lease) hostOverlay {
	o := hostOverlay{
		Host: host, facts: f, own: own, routes: slices.Concat(host.Routes, host.RejectRoutes),
		neighbours: map[netip.Addr]evidence.Neighbour{}, fdb: map[string]evidence.FDBEntry{},
	}
	for _, n := range host.Neighbours {
		if n.Device == k3s.VXLANDevice && n.MAC != "" && n.State != "FAILED" {
			o.neighbours[n.Address] = n
		}
	}
	for _, entry := range host.FDB {
		if entry.Device == k3s.VXLANDevice {
			o.fdb[strings.ToLower(entry.MAC)] = entry
		}
	}
	return o
}

// firstFault prefers a fault that failing traffic confirms.
// It ignores entries for a peer if traffic passes, since they may have been read too early.
func (o hostOverlay) firstFault(tried evidence.Attempts) *fault {
	var faults []*fault
	add := func(x *fault, tried evidence.Attempts) {
		if x != nil && !tried.AllPassed() {
			x.failed, faults = tried.Failed(), append(faults, x)
		}
	}
	add(o.tunnelFault(), tried.AcrossNodes())
	add(o.bridgeFault(), tried)
	byPeer := tried.AcrossNodes().ByNode()
	for _, peer := range leases(o.facts) {
		if peer.Name != o.Node && peer.Flannel.Backend == o.own.Flannel.Backend {
			add(o.peerFault(peer), byPeer[peer.Name])
		}
	}
	confirmed := lists.Filter(faults, func(x *fault) bool { return len(x.failed) > 0 })
	return cmp.Or(append(confirmed, faults...)...)
}

func (o hostOverlay) fault(reason detector.Reason, quote evidence.Quote, format string, args ...any) *fault {
	return &fault{
		reason: reason, quotes: []evidence.Quote{quote}, fixes: []rule.Fix{restartFlannel},
		message: "node " + o.Node + " " + fmt.Sprintf(format, args...),
	}
}

func (o hostOverlay) tunnelFault() *fault {
	if o.own.Flannel.Backend != "vxlan" || !captured(o.Host, evidence.CaptureAddresses) || facts.SingleNode(o.facts.Evidence) {
		return nil
	}
	tunnel := device(o.Host, k3s.VXLANDevice)
	switch {
	case tunnel == nil && hasDeviceNamed(o.Host, "flannel."):
		return nil
	case tunnel == nil:
		return o.fault("device", say.Quote(o.own.Source, "Node %s has backend-type vxlan", o.Node),
			"has no %s, so its pods are cut off from other nodes.", k3s.VXLANDevice)
	case tunnel.Down:
		return o.fault("device", say.Quote(tunnel.Source, "%s is down", k3s.VXLANDevice),
			"has %s down, so it has no route to any peer.", k3s.VXLANDevice)
	case !hasIPv4(tunnel):
		return o.fault("device", say.Quote(tunnel.Source, "%s has no IPv4 address", k3s.VXLANDevice),
			"has lost the address %s on %s.", o.own.subnet.Addr(), k3s.VXLANDevice)
	}
	return nil
}

func (o hostOverlay) bridgeFault() *fault {
	bridge := device(o.Host, k3s.PodBridge)
	if bridge == nil || !captured(o.Host, evidence.CaptureRoutes) || bridge.NoCarrier {
		return nil
	}
	var x *fault
	// repair takes the place of the last fix, which is to restart flannel.
	repair := func(summary string, command ...string) {
		x.fixes[len(x.fixes)-1] = rule.Fix{Summary: summary, Commands: []rule.Command{sudo(command...)}}
	}
	switch {
	case bridge.Down:
		x = o.fault("device", say.Quote(bridge.Source, "%s is down", k3s.PodBridge), "has %s down, so its pods are cut off.", k3s.PodBridge)
		repair("Bring the bridge up.", "ip", "link", "set", "dev", k3s.PodBridge, "up")
	case !hasIPv4(bridge):
		x = o.fault("device", say.Quote(bridge.Source, "%s has no IPv4 address", k3s.PodBridge),
			"has lost its pods' gateway address on %s.", k3s.PodBridge)
		gateway := netip.PrefixFrom(o.own.subnet.Addr().Next(), o.own.subnet.Bits())
		repair("Put the address back.", "ip", "addr", "add", gateway.String(), "dev", k3s.PodBridge)
	// stale-cni-bridge reports a bridge with another subnet.
	case slices.ContainsFunc(bridge.Addresses, o.own.subnet.Overlaps):
		x = o.routeFault(o.own, "its own pods", func(r *evidence.Route) bool { return r.Device == k3s.PodBridge })
		if x != nil {
			repair("Put the bridge's route back.", "ip", "route", "replace", o.own.subnet.String(), "dev", k3s.PodBridge)
		}
	}
	return x
}

func (o hostOverlay) peerFault(peer lease) *fault {
	if !captured(o.Host, evidence.CaptureRoutes) {
		return nil
	}
	gateway, tunnelled := peer.subnet.Addr(), false
	x := o.routeFault(peer, "the pods of node "+peer.Name, func(r *evidence.Route) bool {
		viaVXLAN := r.Device == k3s.VXLANDevice && r.Via == gateway
		tunnelled = tunnelled || viaVXLAN
		otherTunnel := facts.HasPrefix(r.Device, "flannel") && r.Device != k3s.VXLANDevice
		return viaVXLAN || r.Via == peer.Flannel.PublicIP || otherTunnel
	})
	if x != nil || !tunnelled {
		return x
	}
	mac := strings.ToLower(peer.Flannel.VtepMAC)
	told := say.Quote(peer.Source, "Node %s has %s, VtepMAC %s and public-ip %s", peer.Name, peer.subnet, mac, peer.Flannel.PublicIP)
	neighbour, hasNeighbour := o.neighbours[gateway]
	entry, hasEntry := o.fdb[mac]
	switch {
	case mac == "":
	case !hasNeighbour && captured(o.Host, evidence.CaptureNeighbours):
		return o.fault("neighbour", told, "has no neighbour entry for %s, the gateway to the pods of node %s.", gateway, peer.Name)
	case hasNeighbour && !strings.EqualFold(neighbour.MAC, mac):
		return o.fault("neighbour", told, "has the neighbour %s at %s, but node %s has the MAC %s.", gateway, neighbour.MAC, peer.Name, mac)
	case !hasEntry && captured(o.Host, evidence.CaptureFDB):
		return o.fault("fdb", told, "has no fdb entry for %s, so it does not know where node %s is.", mac, peer.Name)
	case hasEntry && entry.Destination != peer.Flannel.PublicIP:
		return o.fault("fdb", told, "has an fdb entry that sends the packets for node %s to %s, not to %s.",
			peer.Name, entry.Destination, peer.Flannel.PublicIP)
	}
	return o.tunnelsDiffer(peer)
}

// tunnelsDiffer blames the host whose device is not as flannel makes it by default.
func (o hostOverlay) tunnelsDiffer(peer lease) *fault {
	other := o.facts.Host(peer.Name)
	if other == nil {
		return nil
	}
	own, theirs := device(o.Host, k3s.VXLANDevice), device(other, k3s.VXLANDevice)
	if own == nil || theirs == nil || own.VXLANPort == 0 || theirs.VXLANPort == 0 {
		return nil
	}
	const usualID = 1
	oddPort := own.VXLANPort != theirs.VXLANPort && own.VXLANPort != k3s.VXLANPort
	oddID := own.VXLANID != theirs.VXLANID && own.VXLANID != usualID
	if oddPort || oddID {
		return o.fault("device", say.Quote(own.Source, "%s has id %d and dstport %d", k3s.VXLANDevice, own.VXLANID, own.VXLANPort),
			"runs VXLAN with id %d on port %d, and node %s with id %d on port %d.",
			own.VXLANID, own.VXLANPort, peer.Name, theirs.VXLANID, theirs.VXLANPort)
	}
	return nil
}

// routeFault asks where the kernel sends packets for a node's subnet, and for any part of it that has a route of its own.
func (o hostOverlay) routeFault(to lease, whose string, isRight func(*evidence.Route) bool) *fault {
	addresses := []netip.Addr{to.subnet.Addr().Next().Next()}
	for _, route := range o.routes {
		if route.Destination.Bits() > to.subnet.Bits() && to.subnet.Contains(route.Destination.Addr()) {
			addresses = append(addresses, route.Destination.Addr())
		}
	}
	for _, address := range addresses {
		if x := o.divertedByRule(address, whose, isRight); x != nil {
			return x
		}
		route := facts.RouteTo(address, o.routes)
		switch {
		case route != nil && route.Type == "" && isRight(route):
		case route == nil || route.Destination.Bits() < to.subnet.Bits():
			return o.fault("route", say.Quote(to.Source, "Node %s has podCIDR %s", to.Name, to.subnet), "has no route to %s, %s.",
				to.subnet, whose)
		// A network of the host's own is an overlap, or a stale bridge.
		case route.Type == "" && !route.Via.IsValid() && route.Device != k3s.VXLANDevice && o.isOfOwnAddress(route):
		default:
			x := o.fault("route", quoteRoute(route), "sends packets for %s the wrong way, because of the route %q.",
				whose, quoteRoute(route).Text)
			x.culprit.Route, x.fixes = route, []rule.Fix{deleteRoute(route), restartFlannel}
			return x
		}
	}
	return nil
}

// isOfOwnAddress reports whether the kernel added a route for an address of its device. busybox's ip does not print who added it.
func (o hostOverlay) isOfOwnAddress(route *evidence.Route) bool {
	if route.Protocol != "" {
		return route.Protocol == "kernel"
	}
	link := device(o.Host, route.Device)
	return link != nil &&
		slices.ContainsFunc(link.Addresses, func(address netip.Prefix) bool { return address.Masked() == route.Destination })
}

// divertedByRule finds a routing rule that sends the packets elsewhere before the main table is asked.
func (o hostOverlay) divertedByRule(address netip.Addr, whose string, isRight func(*evidence.Route) bool) *fault {
	r, route := facts.DivertingRule(o.Host, o.own.subnet.Addr().Next().Next(), address)
	if delivers := route != nil && route.Type == "" && isRight(route); r == nil || delivers {
		return nil
	}
	x := o.fault("route", say.Quote(r.Source, "rule %d: %s", r.Priority, cmp.Or(r.Type, "lookup "+r.Table)),
		"sends packets for %s the wrong way, because of its routing rule %d.", whose, r.Priority)
	x.culprit.Route, x.fixes = route, []rule.Fix{lookUpMainFirst(podRangeOf(o.facts), r), restartFlannel}
	return x
}

func lookUpMainFirst(network string, before *evidence.RoutingRule) rule.Fix {
	return rule.Fix{
		Summary: "Before that rule, add one that looks up " + network +
			" in the main table. Make the same change in the program that adds the rule.",
		Commands: []rule.Command{
			sudo("ip", "rule", "add", "to", network, "lookup", "main", "priority", strconv.Itoa(max(1, before.Priority-1))),
		},
	}
}

func deleteRoute(route *evidence.Route) rule.Fix {
	return rule.Fix{
		Summary:  "Delete that route, and stop the program that adds it.",
		Commands: []rule.Command{sudo(append([]string{"ip", "route", "del"}, routeArgs(route)...)...)},
	}
}

// lostInPaste reads output that may be incomplete, so it uses only what an excerpt can prove.
func lostInPaste(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	if tried.AllPassed() {
		return nil
	}
	x := &fault{reason: "device", failed: tried.Failed(), fixes: []rule.Fix{restartFlannel}}
	tunnel, backend := device(host, k3s.VXLANDevice), facts.Backend(f.Evidence)
	running := lists.Filter(f.Nodes, func(node evidence.Node) bool { return node.Readiness == evidence.Ready })
	bridge := slices.IndexFunc(host.Routes, func(r evidence.Route) bool { return r.Device == k3s.PodBridge })
	leadsToPeer := func(r evidence.Route) bool {
		mayBeHostGW := r.Via.IsValid() && r.Destination.Bits() > 0 && r.Destination.Addr().IsPrivate()
		return facts.HasPrefix(r.Device, "flannel") || mayBeHostGW
	}
	switch {
	case tunnel != nil && tunnel.Down && isOneOf(backend, "", "vxlan"):
		x.message = fmt.Sprintf("%s is down on %s, so there is no route to any peer.", k3s.VXLANDevice, say.Nodes(host.Node))
		x.quotes = []evidence.Quote{say.Quote(tunnel.Source, "%s is down", k3s.VXLANDevice)}
	case bridge >= 0 && len(running) > 1 && defaultRouteOf(host) != nil && !slices.ContainsFunc(host.Routes, leadsToPeer):
		x.reason = "route"
		x.message = fmt.Sprintf("%s a route to its own pods and none to those of any peer, though %d nodes are Ready.",
			say.Have(host.Node), len(running))
		x.quotes = []evidence.Quote{quoteRoute(&host.Routes[bridge])}
	default:
		return nil
	}
	return x
}
