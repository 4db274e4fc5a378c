package replicate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	tunnelDevice, podBridge = "flannel.1", "cni0"

	// findPeer finds a peer's entries by its address, since its subnet in the lab is not known beforehand.
	findPeer = `mac=$(bridge fdb show dev flannel.1 | awk '$3 == "%s" { print $1 }')
gateway=$(ip -4 neigh show dev flannel.1 | awk -v mac="$mac" '$3 == mac { print $1 }')`
)

// isLostState is true of a finding that blames something missing from a host, which flannel had put there.
func isLostState(f detector.Finding) bool {
	return f.Detector == "overlay-state-lost" && len(f.Culprits) == 0 || f.Reason == masqueradeMissing
}

// lose gives the commands that take from a machine what the finding's host has lost, or nil if the lab cannot.
func (h *hostCopier) lose(x hostFault) []string {
	if x.finding.Reason == masqueradeMissing {
		return []string{"iptables -w -t nat -F FLANNEL-POSTRTG"}
	}
	if x.finding.Reason == "device" {
		return lostDevice(x.host)
	}
	var commands []string
	for _, name := range failingPeers(h.ev, x.host) {
		peer := find(h.ev.Nodes, func(node evidence.Node) bool { return node.Name == name })
		if peer != nil && peer.Flannel != nil && h.lab.isSeated(name) {
			commands = append(commands, lostEntry(x, peer, addressOf(h.lab.seats[name]))...)
		}
	}
	return commands
}

func lostDevice(host *evidence.Host) []string {
	for _, name := range []string{tunnelDevice, podBridge} {
		switch device := find(host.Interfaces, func(d evidence.Interface) bool { return d.Name == name }); {
		case device == nil && name == tunnelDevice && host.AllInterfaces:
			return []string{"ip link delete " + name}
		case device == nil:
		case device.Down:
			return []string{"ip link set dev " + name + " down"}
		case !slices.ContainsFunc(device.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() }):
			return []string{"ip -4 addr flush dev " + name}
		}
	}
	return nil
}

// lostEntry compares a host's route, neighbour or fdb entry with what the peer's Node says.
func lostEntry(x hostFault, peer *evidence.Node, address string) []string {
	subnet := find(peer.PodCIDRs, func(p netip.Prefix) bool { return p.Addr().Is4() })
	if subnet == nil {
		return nil
	}
	isPeers := func(mac string) bool { return strings.EqualFold(mac, peer.Flannel.VtepMAC) }
	route := find(x.host.Routes, func(r evidence.Route) bool { return r.Destination == *subnet })
	neighbour := find(x.host.Neighbours, func(n evidence.Neighbour) bool { return n.Address == subnet.Addr() && n.MAC != "" })
	entry := find(x.host.FDB, func(e evidence.FDBEntry) bool { return isPeers(e.MAC) })
	var command string
	switch reason := x.finding.Reason; {
	case reason == "route" && route == nil && peer.Flannel.Backend == "host-gw":
		return []string{"ip route flush via " + address}
	case peer.Flannel.Backend != "vxlan":
		return nil
	case reason == "route" && route == nil:
		command = `ip route flush via "$gateway"`
	case reason == "neighbour" && neighbour == nil:
		command = `ip neigh delete "$gateway" dev flannel.1`
	case reason == "neighbour" && !isPeers(neighbour.MAC):
		command = `ip neigh replace "$gateway" dev flannel.1 lladdr 02:00:00:00:00:01 nud permanent`
	case reason == "fdb" && entry == nil:
		command = `bridge fdb delete "$mac" dev flannel.1`
	case reason == "fdb" && entry.Destination != firewall.UnderlayAddress(peer):
		command = `bridge fdb replace "$mac" dev flannel.1 dst ` + strangers.Addr().Next().String()
	default:
		return nil
	}
	return []string{fmt.Sprintf(findPeer, address), command}
}
