package firewall

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	dnsPort = 53
	// mostLinks limits the work for one host. Rules seldom treat many peers differently.
	mostLinks = 16
	// A TCP handshake's first packet is this long, and VXLAN adds to it.
	synLength, vxlanOverhead = 60, 50
)

// Link is the path between a host and one other node, as that host sees it. Unknown fields are zero.
type Link struct {
	Peer                 string
	Address, PeerAddress netip.Addr
	// Device has Address, and Network is its network if the peer is in it too.
	Device  string
	Network netip.Prefix
	// Fails means that some traffic between the two was seen to fail.
	Fails bool

	vxlanPort       int
	tunnel          string
	ownPod, peerPod netip.Addr
}

// Links returns the links to some of a host's peers, first those to which traffic fails.
// Where no peer is known it gives one link, to an unknown peer.
func Links(ev *evidence.Evidence, host *evidence.Host) []Link {
	var own *evidence.Node
	var failing, others []*evidence.Node
	fails := evidence.Attempts(ev.Sweep).At(host.Node).Failed().AcrossNodes().ByNode()
	for i := range ev.Nodes {
		switch node := &ev.Nodes[i]; {
		case host.Node == "" || node.Name == "":
		case node.Name == host.Node:
			own = node
		case capacity.Dead(node):
		case len(fails[node.Name]) > 0:
			failing = append(failing, node)
		default:
			others = append(others, node)
		}
	}
	peers := slices.Concat(failing, others)
	if len(peers) == 0 {
		peers = []*evidence.Node{{}}
	}

	link := Link{Address: UnderlayAddress(own), ownPod: podAddress(own), vxlanPort: vxlanPort(ev, host)}
	var network netip.Prefix
	for _, device := range host.Interfaces {
		if at := slices.IndexFunc(device.Addresses, func(a netip.Prefix) bool { return a.Addr() == link.Address }); at >= 0 {
			link.Device, network = device.Name, device.Addresses[at].Masked()
		}
	}
	link.tunnel = tunnelDevice(facts.Backend(ev), link.Device)
	var links []Link
	for _, peer := range peers[:min(len(peers), mostLinks)] {
		link.Peer, link.PeerAddress, link.peerPod, link.Network = peer.Name, UnderlayAddress(peer), podAddress(peer), netip.Prefix{}
		link.Fails = len(fails[peer.Name]) > 0
		if network.Contains(link.PeerAddress) {
			link.Network = network
		}
		links = append(links, link)
	}
	return links
}

// UnderlayAddress is the address at which other nodes reach a node, which may be nil.
func UnderlayAddress(node *evidence.Node) netip.Addr {
	if node == nil {
		return netip.Addr{}
	}
	if node.Flannel != nil && node.Flannel.PublicIP.Is4() {
		return node.Flannel.PublicIP
	}
	return facts.FirstIPv4(node.InternalIPs)
}

// podAddress is the last of a node's pod addresses. A real pod seldom has it, so no network policy applies.
func podAddress(node *evidence.Node) netip.Addr {
	if node == nil {
		return netip.Addr{}
	}
	return netipx.PrefixLastIP(facts.FirstIPv4Range(node.PodCIDRs)).Prev()
}

func vxlanPort(ev *evidence.Evidence, host *evidence.Host) int {
	for _, device := range host.Interfaces {
		if device.Name == k3s.VXLANDevice && device.VXLANPort > 0 {
			return device.VXLANPort
		}
	}
	for _, s := range ev.Settings {
		if s.FlannelPort > 0 {
			return s.FlannelPort
		}
	}
	return k3s.VXLANPort
}

func tunnelDevice(backend, uplink string) string {
	switch backend {
	case "host-gw":
		return uplink
	case "wireguard", "wireguard-native":
		return k3s.WireGuardDevice
	}
	return k3s.VXLANDevice
}

// VXLAN is a tunnel packet. Each direction is a flow of its own, so none is ever established.
func (l Link) VXLAN(direction Direction) Packet {
	packet := l.TCP(direction, l.vxlanPort)
	packet.Protocol, packet.Length = "udp", synLength+vxlanOverhead
	return packet
}

// TCP opens a connection between the two hosts.
func (l Link) TCP(direction Direction, port int) Packet {
	packet := Packet{In: l.Device, From: l.PeerAddress, To: l.Address}
	if direction == Outbound {
		packet = Packet{Out: l.Device, From: l.Address, To: l.PeerAddress}
	}
	packet.Direction, packet.Protocol, packet.Port, packet.Length = direction, "tcp", port, synLength
	return packet
}

// API opens a connection to a server's API.
func (l Link) API(direction Direction) Packet { return l.TCP(direction, k3s.APIPort) }

// PodToKubelet opens a connection from one of the host's own pods to its kubelet.
func (l Link) PodToKubelet() Packet { return l.PodToHost(k3s.KubeletPort) }

// PodToHost opens a connection from one of the host's own pods to a port of the host.
func (l Link) PodToHost(port int) Packet {
	packet := l.TCP(Inbound, port)
	packet.In, packet.From = k3s.PodBridge, l.ownPod
	return packet
}

// PodToPeer opens a connection from one of the host's pods to a port of the peer itself.
func (l Link) PodToPeer(port int) Packet {
	packet := l.Pods(Outbound)
	packet.Out, packet.To, packet.Port = l.Device, l.PeerAddress, port
	return packet
}

// Pods opens a connection, to any port, between a pod of the host and one of the peer.
func (l Link) Pods(direction Direction) Packet {
	packet := Packet{In: l.tunnel, Out: k3s.PodBridge, From: l.peerPod, To: l.ownPod}
	if direction == Outbound {
		packet = Packet{In: k3s.PodBridge, Out: l.tunnel, From: l.ownPod, To: l.peerPod}
	}
	packet.Direction, packet.Protocol, packet.Length = Forwarded, "tcp", synLength
	return packet
}

// OwnPods opens a connection between two pods of the host.
func (l Link) OwnPods() Packet {
	packet := l.Pods(Outbound)
	packet.Out, packet.To = k3s.PodBridge, packet.From.Prev()
	return packet
}

// DNS is a query between a pod of the host and one of the peer.
func (l Link) DNS(direction Direction) Packet {
	packet := l.Pods(direction)
	packet.Protocol, packet.Port = "udp", dnsPort
	return packet
}

// EtcdPorts are those of etcd's clients and of its peers.
var EtcdPorts = []int{k3s.EtcdClientPort, k3s.EtcdPeerPort}
