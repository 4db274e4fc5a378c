package hostfirewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
)

// mostPeers is how many nodes a fix lists by address, if they share no private network.
const mostPeers = 16

// opening is a kind of packet that a fix lets through.
type opening struct {
	detector.Opening
	drop Drop
}

func (o opening) accept() firewall.Accept { return firewall.AcceptOf(o.Opening) }

func (o opening) String() string {
	if o.Port == 0 {
		return "pods' traffic"
	}
	return fmt.Sprintf("%s %d", strings.ToUpper(o.Protocol), o.Port)
}

// openings returns the blamed packet, and every other packet of the cluster that a similar rule drops.
func (d Drop) openings(isAlike func(Drop) bool) []opening {
	all := d.ownOpenings()
	for _, link := range d.Links {
		for _, packet := range d.neededPackets(link) {
			if other := d.Follow(packet); other.Outcome == firewall.Dropped && isAlike(other) {
				all = append(all, other.ownOpenings()...)
			}
		}
	}
	return all
}

// neededPackets returns the packets that a working cluster sends over a link.
func (w *Firewall) neededPackets(link firewall.Link) []firewall.Packet {
	f, c := w.facts, clusterOf(w.facts)
	isServer, peerIsServer := facts.IsServer(f.Node(w.Host.Node)), facts.IsServer(f.Node(link.Peer))
	var packets []firewall.Packet
	add := func(direction firewall.Direction, receiverIsServer bool) {
		if c.usesVXLAN {
			packets = append(packets, link.VXLAN(direction))
		}
		ports := []int{k3s.KubeletPort}
		if receiverIsServer {
			ports = append(ports, k3s.APIPort, f.Distro().JoinPort)
		}
		if isServer && peerIsServer {
			ports = append(ports, firewall.EtcdPorts...)
		}
		for _, port := range ports {
			packets = append(packets, link.TCP(direction, port))
		}
		if c.runsFlannel {
			packets = append(packets, link.Pods(direction))
		}
	}
	add(firewall.Inbound, isServer)
	add(firewall.Outbound, peerIsServer)
	if c.runsFlannel {
		packets = append(packets, link.PodToKubelet())
	}
	if c.runsFlannel && isServer {
		packets = append(packets, link.PodToHost(k3s.APIPort))
	}
	return packets
}

func (d Drop) ownOpenings() []opening {
	o := opening{drop: d, Opening: detector.Opening{
		Node: d.Host.Node, Chain: *detector.RuleIn(d.Base, nil), Rule: *d.Culprit().Rule, Protocol: d.Packet.Protocol, Port: d.Packet.Port,
		Outbound: d.Direction == firewall.Outbound, Forwarded: d.Direction == firewall.Forwarded,
	}}
	if !o.Forwarded && !facts.IsPodDevice(d.Packet.In) && !facts.IsPodDevice(d.Packet.Out) {
		return lists.Map(d.peerNetworks(), func(peers netip.Prefix) opening {
			o.Peers = peers
			return o
		})
	}
	o.OfPods, o.Peers = true, d.podRange()
	if d.Direction != firewall.Inbound || d.Packet.Established {
		o.Port = 0
	}
	if !o.Forwarded {
		return []opening{o}
	}
	// Forwarding needs both directions.
	back := o
	back.Outbound = true
	return []opening{o, back}
}

// peerNetworks returns the private network that all nodes share, or else their addresses. A public network would let other hosts in.
func (w *Firewall) peerNetworks() []netip.Prefix {
	shared := w.Links[0].Network
	var addresses []netip.Prefix
	for _, address := range clusterOf(w.facts).addresses {
		if !shared.Contains(address) {
			shared = netip.Prefix{}
		}
		if address != w.Links[0].Address {
			addresses = append(addresses, facts.Single(address))
		}
	}
	switch {
	case shared.Addr().IsPrivate():
		return []netip.Prefix{shared}
	case len(addresses) > 0 && len(addresses) <= mostPeers && w.Host.Node != "":
		return addresses
	}
	return []netip.Prefix{{}}
}

// podRange falls back on the node's own subnet, and is zero if that is not known either.
func (w *Firewall) podRange() netip.Prefix {
	ranges := clusterOf(w.facts).Pods()
	if env := w.Host.SubnetEnv; env != nil {
		ranges = append(ranges, env.Networks...)
	}
	if node := w.facts.Node(w.Host.Node); node != nil {
		ranges = append(ranges, node.PodCIDRs...)
	}
	return facts.FirstIPv4Range(ranges)
}

// cluster is what the advice for every host depends on.
type cluster struct {
	capacity.Ranges
	runsFlannel, usesVXLAN bool
	subnets                []netip.Prefix
	addresses              []netip.Addr
}

var clusterOf = rule.Once(func(f *rule.Facts) cluster {
	c := cluster{Ranges: capacity.RangesOf(f.Evidence), subnets: capacity.Held(f.Nodes)}
	c.runsFlannel = facts.PluginOf(f.Evidence) == facts.Flannel
	c.usesVXLAN = c.runsFlannel && cmp.Or(facts.Backend(f.Evidence), "vxlan") == "vxlan"
	for i := range f.Nodes {
		if address := firewall.UnderlayAddress(&f.Nodes[i]); address.IsValid() && !capacity.Dead(&f.Nodes[i]) {
			c.addresses = append(c.addresses, address)
		}
	}
	return c
})
