package replicate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// findPeer finds a peer's entries by its address, since its subnet in the lab is not known in advance.
const findPeer = `mac=$(bridge fdb show dev ` + k3s.VXLANDevice + ` | awk '$3 == "%s" { print $1 }')
gateway=$(ip -4 neigh show dev ` + k3s.VXLANDevice + ` | awk -v mac="$mac" '$3 == mac { print $1 }')`

// isLostState reports whether a finding blames the loss of something that flannel had set up on a host.
func isLostState(f detector.Finding) bool {
	isOverlay := f.Detector == "overlay-state-lost" && len(f.Culprits) == 0
	return isOverlay || f.Reason == masqueradeMissing
}

func (b *builder) copyLostState(x hostFault) bool {
	var commands []string
	switch x.finding.Reason {
	case masqueradeMissing:
		commands = []string{"iptables -w -t nat -F FLANNEL-POSTRTG"}
	case "device":
		commands = lostDevice(x.host)
	default:
		for _, name := range failingPeers(b.ev, x.host) {
			peer := lists.Find(b.ev.Nodes, func(node evidence.Node) bool { return node.Name == name })
			if peer != nil && peer.Flannel != nil && b.lab.hasMachine(name) {
				commands = append(commands, lostEntry(x, peer, addressOf(b.lab.machines[name]))...)
			}
		}
	}
	if commands != nil {
		b.change(script(x.machine, "", commands...), restart(x.machine))
		b.differ("The state is removed once, and a restart of k3s brings it back. Whatever removed it on the source may do so again.")
	}
	return commands != nil
}

func lostDevice(host *evidence.Host) []string {
	for _, name := range []string{k3s.VXLANDevice, k3s.PodBridge} {
		switch device := deviceNamed(host, name); {
		case device == nil && name == k3s.VXLANDevice && host.AllInterfaces:
			return []string{"ip link delete " + name}
		case device == nil:
		case device.Down:
			return []string{"ip link set dev " + name + " down"}
		case !slices.ContainsFunc(device.Addresses, isIPv4):
			return []string{"ip -4 addr flush dev " + name}
		}
	}
	return nil
}

// lostEntry compares a host's route, neighbour or fdb entry with the peer's Node, and returns commands that cause the same fault.
func lostEntry(x hostFault, peer *evidence.Node, address string) []string {
	subnet := lists.Find(peer.PodCIDRs, isIPv4)
	if subnet == nil {
		return nil
	}
	isPeers := func(mac string) bool { return strings.EqualFold(mac, peer.Flannel.VtepMAC) }
	route := lists.Find(x.host.Routes, func(r evidence.Route) bool { return r.Destination == *subnet })
	neighbour := lists.Find(x.host.Neighbours, func(n evidence.Neighbour) bool { return n.Address == subnet.Addr() && n.MAC != "" })
	entry := lists.Find(x.host.FDB, func(e evidence.FDBEntry) bool { return isPeers(e.MAC) })
	var command string
	switch reason := x.finding.Reason; {
	case reason == "route" && route == nil && peer.Flannel.Backend == "host-gw":
		return []string{"ip route flush via " + address}
	case peer.Flannel.Backend != "vxlan":
		return nil
	case reason == "route" && route == nil:
		command = `ip route flush via "$gateway"`
	case reason == "neighbour" && neighbour == nil:
		command = `ip neigh delete "$gateway" dev ` + k3s.VXLANDevice
	case reason == "neighbour" && !isPeers(neighbour.MAC):
		command = `ip neigh replace "$gateway" dev ` + k3s.VXLANDevice + ` lladdr 02:00:00:00:00:01 nud permanent`
	case reason == "fdb" && entry == nil:
		command = `bridge fdb delete "$mac" dev ` + k3s.VXLANDevice
	case reason == "fdb" && entry.Destination != firewall.UnderlayAddress(peer):
		command = `bridge fdb replace "$mac" dev ` + k3s.VXLANDevice + ` dst ` + placeholders.Addr().Next().String()
	default:
		return nil
	}
	return []string{fmt.Sprintf(findPeer, address), command}
}
